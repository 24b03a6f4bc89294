failures = executable(
    'failures', 'main.c', 'aborts.c', 'deaths.c', 'departures.c', 'late_peers.c', 'links.c',
    'mismatches.c', 'plugin.c', 'random.c', 'rerouting.c', 'stops.c', 'timeouts.c',
    '../routes/spy.c', socket_transport, have_cuda ? ['nccl.c', 'streams.c'] : [],
    c_args: have_cuda ? '-DHAVE_CUDA' : [], dependencies: support_dep)
failures_depends = [nodes_plugin, have_sim ? sim_depends : []]

one_node = []
two_nodes = ['--round-robin', '2+2']
on_sim = ['--device', 'sim']

# The routes. Each has the tests of its `default` options in the default suites, and all in `long`.
# name: [program, cluster, environment, options, default]
routes = {
  'shm': [failures, one_node, {}, [], []],
  'plugin': [failures, one_node, nodes_env + {'TUTTI_TRANSPORTS': 'socket'}, [], []],
  'plugin-nodes': [failures, two_nodes, nodes_env, ['--any-rounding'], []],
  'twelve-nodes': [failures, [twelve_nodes], nodes_env, ['--any-rounding', '--only', 'nodes:*'], []],
}
if mpi.found()
  failures_mpi = executable('failures-mpi', dependencies: mpi_launcher_dep,
                            objects: failures.extract_all_objects(recursive: false))
  routes += {
    'mpi': [failures_mpi, two_nodes, {'TUTTI_TRANSPORTS': 'mpi'}, ['--any-rounding'], ['--light']],
    'mpi-nodes': [failures_mpi, two_nodes, {}, ['--any-rounding'], []],
  }
endif
if have_sim
  sockets = static_library('sockets', socket_transport, c_args: '-Dtutti_plugin=socket_plugin',
                           include_directories: public_include, pic: true)
  gpu_plugin = shared_module('gpu-socket', 'gpu_plugin.c', link_with: sockets,
                             include_directories: [tests_include, source_include, public_include],
                             dependencies: [cuda_headers, cuda_driver_dep])
  failures_depends += gpu_plugin
  gpu_plugin_env = sim_env + {'TUTTI_PLUGINS': gpu_plugin.full_path()}
  forced_gpu_plugin = gpu_plugin_env + {'TUTTI_TRANSPORTS': 'gpu-socket'}
  test('conformance-gpu-plugin', conformance, suite: 'sim', depends: failures_depends, timeout: 600,
       env: forced_gpu_plugin, args: [on_sim, '--ranks', '3', '--calls', '40', '--only', '* mixed*'])

  routes += {
    'cuda-ipc': [failures, one_node, sim_env, on_sim, []],
    'cuda-ipc-no-mps': [failures, one_node, sim_env + {'CUSIM_DEVICES': '1', 'CUSIM_MPS': '0'},
                        on_sim, []],
    'multicast': [failures, one_node,
                  sim_env + {'CUSIM_MULTICAST': 'on', 'TUTTI_TRANSPORTS': 'multicast'},
                  on_sim + '--any-order', []],
    'gpu-plugin': [failures, one_node, forced_gpu_plugin, on_sim, ['--light']],
    'gpu-plugin-nodes': [failures, two_nodes, gpu_plugin_env + {'TUTTI_TRANSPORTS': 'cuda_ipc,gpu-socket'},
                         on_sim + '--any-rounding', ['--light']],
    'staged': [failures, one_node, sim_env + nodes_env + {'TUTTI_TRANSPORTS': 'socket'},
               on_sim + '--staged', ['--light']],
    'staged-nodes': [failures, two_nodes, sim_env + nodes_env + {'TUTTI_TRANSPORTS': 'cuda_ipc,socket'},
                     on_sim + ['--staged', '--any-rounding'], ['--light']],
  }
endif
if have_sim and have_nccl
  routes += {
    'nccl': [failures, one_node, sim_env + {'TUTTI_TRANSPORTS': 'nccl'}, on_sim + '--nccl', []],
    'nccl-nodes': [failures, two_nodes, sim_env, on_sim + '--nccl', []],
  }
endif

foreach name, route : routes
  program = route[1] == one_node ? route[0] : cluster
  arguments = [route[1] == one_node ? [] : [route[1], route[0]], route[3]]
  common = {'env': route[2], 'depends': failures_depends}
  test('failures-' + name, program, args: [arguments, route[4], '--calls', '4'],
       suite: 'sim' in route[3] ? 'sim' : 'host', timeout: 900, kwargs: common)
  test('failures-@0@-long'.format(name), program, suite: 'long', timeout: 3600, kwargs: common,
       args: [arguments, '--long', '--calls', '300', '--timeout', '120'])
endforeach
