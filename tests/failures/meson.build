failures = executable(
    'failures', 'main.c', 'aborts.c', 'deaths.c', 'departures.c', 'late_peers.c', 'links.c',
    'mismatches.c', 'mixed.c', 'plugin.c', 'random.c', 'rerouting.c', 'stops.c', 'timeouts.c',
    '../routes/spy.c', socket_transport, have_cuda ? ['nccl.c', 'streams.c'] : [],
    c_args: have_cuda ? '-DHAVE_CUDA' : [], dependencies: support_dep)
failures_depends = [nodes_plugin, have_sim ? sim_depends : []]

one_node = []
two_nodes = ['--round-robin', '2+2']
on_host = ['--any-rounding']
on_sim = ['--device', 'sim', '--any-rounding']
all = []
light = ['--light']
fewer_mismatches = ['--only', '!(mismatch: *, 3 ranks)']

# The routes. Between nodes, a transport works beside shm or cuda_ipc, or else `alone`. The suite
# `long` runs every test on every route.
# name: [program, cluster, TUTTI_TRANSPORTS, environment, options, the tests of the default suites]
routes = {
  'shm': [failures, one_node, '', {}, [], all],
  'plugin': [failures, one_node, 'socket', nodes_env, [], all],
  'plugin-nodes': [failures, two_nodes, '', nodes_env, on_host, all],
  'exact-nodes': [failures, ['2+2'], '', nodes_env + {'TUTTI_DETERMINISTIC': 'on'},
                  ['--only', '@(*large*|SIGKILL*|random*)'], all],
  'twelve-nodes': [failures, [twelve_nodes], '', nodes_env, on_host + ['--only', 'nodes:*'], all],
}
if mpi.found()
  failures_mpi = executable('failures-mpi', dependencies: mpi_launcher_dep,
                            objects: failures.extract_all_objects(recursive: false))
  routes += {
    'mpi-nodes': [failures_mpi, two_nodes, '', {}, on_host, all],
    'mpi-alone-nodes': [failures_mpi, two_nodes, 'mpi', {}, on_host, light],
  }
endif
if have_sim
  sockets = static_library('sockets', socket_transport, c_args: '-Dtutti_plugin=socket_plugin',
                           include_directories: public_include, pic: true)
  gpu_plugin = shared_module('gpu-socket', 'gpu_plugin.c', link_with: sockets,
                             include_directories: [tests_include, source_include, public_include],
                             dependencies: [cuda_headers, cuda_driver_dep])
  failures_depends += gpu_plugin
  gpu_plugin_env = {'TUTTI_PLUGINS': gpu_plugin.full_path()}
  test('conformance-gpu-plugin', conformance, suite: 'sim', depends: failures_depends, timeout: 600,
       env: sim_env + gpu_plugin_env + {'TUTTI_TRANSPORTS': 'gpu-socket'},
       args: ['--device', 'sim', '--ranks', '3', '--calls', '40', '--only', '* mixed*'])

  no_mps_env = {'CUSIM_DEVICES': '1', 'CUSIM_MPS': '0'}
  routes += {
    'cuda-ipc': [failures, one_node, '', {}, on_sim, all],
    'cuda-ipc-no-mps': [failures, one_node, '', no_mps_env, on_sim, fewer_mismatches],
    'cuda-host': [failures, one_node, '', copy_engines_env, on_sim, fewer_mismatches],
    'multicast': [failures, one_node, 'multicast', {'CUSIM_MULTICAST': 'on'}, on_sim, all],
    'gpu-plugin-nodes': [failures, two_nodes, 'cuda_ipc,gpu-socket', gpu_plugin_env, on_sim, light],
    'gpu-plugin-alone-nodes': [failures, two_nodes, 'gpu-socket', gpu_plugin_env, on_sim, light],
    'staged-nodes': [failures, two_nodes, 'cuda_ipc,socket', nodes_env, on_sim, light],
    'staged-alone-nodes': [failures, two_nodes, 'socket', nodes_env, on_sim, light],
  }
endif
if have_sim and mpi.found()
  routes += {
    'staged-blocking-nodes': [failures_mpi, two_nodes, 'cuda_ipc,mpi', {'MPI_LAUNCHER_FUNNELED': '1'},
                              on_sim + '--staged', light],
  }
endif
if have_sim and have_nccl
  on_nccl = on_sim + '--nccl'
  routes += {
    'nccl': [failures, one_node, 'nccl', {}, on_nccl, all],
    'nccl-nodes': [failures, two_nodes, '', {}, on_nccl, fewer_mismatches],
    'nccl-alone-nodes': [failures, two_nodes, 'nccl', {}, on_nccl, light],
  }
endif

foreach name, route : routes
  program = route[1] == one_node ? route[0] : cluster
  arguments = [route[1] == one_node ? [] : [route[1], route[0]], route[4]]
  suite = 'sim' in route[4] ? 'sim' : 'host'
  variables = route[3] + (route[2] == '' ? {} : {'TUTTI_TRANSPORTS': route[2]})
  common = {'env': variables + (suite == 'sim' ? small_gpus_env : {}), 'depends': failures_depends}
  test('failures-' + name, program, args: [arguments, route[5], '--calls', '4'], suite: suite,
       timeout: 900, kwargs: common)
  test('failures-@0@-long'.format(name), program, suite: 'long', timeout: 3600, kwargs: common,
       args: [arguments, '--long', '--calls', '300', '--timeout', '120'])
endforeach
