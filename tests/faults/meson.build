faults = executable('faults', 'main.c', 'blame.c', 'lateness.c', 'mismatches.c',
                    have_cuda ? 'streams.c' : [],
                    c_args: have_cuda ? '-DHAVE_CUDA' : [], dependencies: support_dep)

# name: [suite, the cluster's options, environment, options]. The tests mostly wait for timeouts, so the
# default suites have only the light ones.
on_sim = ['--device', 'sim']
fault_runs = {
  'shm': ['host', [], {}, []],
  'plugin-nodes': ['host', ['2+2'], nodes_env, ['--any-rounding']],
}
if have_sim
  fault_runs += {
    'cuda-ipc': ['sim', [], sim_env, on_sim],
    'no-mps': ['sim', [], sim_env + {'CUSIM_DEVICES': '1', 'CUSIM_MPS': '0'}, on_sim],
  }
  if have_nccl
    fault_runs += {'nccl-nodes': ['sim', ['--round-robin', '2+2'], sim_env, on_sim + '--nccl']}
  endif
endif
foreach name, run : fault_runs
  program = run[1] == [] ? faults : cluster
  arguments = [run[1] == [] ? [] : [run[1], faults], run[3]]
  common = {'env': run[2], 'depends': [nodes_plugin, have_sim ? sim_depends : []], 'timeout': 600}
  test('faults-' + name, program, args: [arguments, '--light'], suite: run[0], kwargs: common)
  test('faults-@0@-long'.format(name), program, args: arguments, suite: 'long', kwargs: common)
endforeach

# name: [suite, program, environment, options, mismatches of the long suite on each layout]
drawn_options = {'c_args': have_cuda ? '-DHAVE_CUDA' : []}
drawn = executable('drawn', 'drawn.c', 'blame.c', dependencies: support_dep, kwargs: drawn_options)
drawn_runs = {'host': ['host', drawn, nodes_env, [], '300']}
drawn_depends = [nodes_plugin, have_sim ? sim_depends : []]
if mpi.found()
  drawn_mpi = executable('drawn-mpi', 'drawn.c', 'blame.c', dependencies: mpi_launcher_dep,
                         kwargs: drawn_options)
  drawn_runs += {'mpi': ['host', drawn_mpi, {}, [], '300']}
endif
if have_sim
  sockets = static_library('sockets', example_transport, c_args: '-Dtutti_plugin=socket_plugin',
                           include_directories: public_include, pic: true)
  gpu_plugin = shared_module('gpu-socket', 'gpu_plugin.c', link_with: sockets,
                             include_directories: [tests_include, source_include, public_include],
                             dependencies: [cuda_headers, cuda_driver_dep])
  drawn_depends += gpu_plugin
  drawn_env = sim_env + {'TUTTI_PLUGINS': gpu_plugin.full_path() + ':' + nodes_plugin.full_path(),
                         'CUSIM_MULTICAST': 'on'}
  drawn_runs += {'sim': ['sim', drawn, drawn_env, on_sim + (have_nccl ? ['--nccl'] : []), '2500']}
  test('conformance-gpu-plugin', conformance, suite: 'sim', depends: drawn_depends, timeout: 600,
       env: drawn_env + {'TUTTI_TRANSPORTS': 'gpu-socket'},
       args: [on_sim, '--ranks', '3', '--calls', '40', '--only', '* mixed*'])
endif
foreach name, run : drawn_runs
  foreach layout, nodes : {'': name == 'mpi' ? ['4'] : [], '-nodes': ['--round-robin', '2+2']}
    program = nodes == [] ? run[1] : cluster
    arguments = [nodes == [] ? [] : [nodes, run[1]], run[3], '--any-rounding', '--calls']
    common = {'env': run[2], 'depends': drawn_depends}
    test('drawn-' + name + layout, program, args: [arguments, '16'], suite: run[0], timeout: 600,
         kwargs: common)
    test('drawn-@0@@1@-long'.format(name, layout), program, suite: 'long', timeout: 7200,
         args: [arguments, run[4], '--timeout', '1200'], kwargs: common)
  endforeach
endforeach
