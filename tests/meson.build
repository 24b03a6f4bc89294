# Suites: host, sim (simulated GPUs), gpu (real ones), and long, which runs only when it is named.
add_test_setup('default', exclude_suites: 'long', is_default: true)

tests_include = include_directories('.')

have_sim = false
if have_cuda
  subdir('sim')
  subdir('driver')
endif
subdir('support')
subdir('unit')
subdir('costs')
subdir('docs')
subdir('layers')
subdir('fuzz')
subdir('model')
subdir('reduce')
subdir('conformance')
subdir('buffers')
subdir('api')
subdir('device')
subdir('sharing')
subdir('shm')
subdir('perf')
subdir('compare')
subdir('nodes')
subdir('crowded')
subdir('shrink')
subdir('chaos')
subdir('cli')
subdir('observe')
subdir('routes')
subdir('failures')
subdir('process')
if have_cuda
  subdir('multicast')
  subdir('nccl')
endif
if mpi.found()
  subdir('mpi')
endif
if have_sim
  subdir('traffic')
  subdir('mutants')
endif
subdir('drop_in')
subdir('hardware')

# What this build leaves out is reported as skipped. Each entry is: suite, reason, tests.
left_out = []
need_nccl_double = ['shrink-nccl', 'observe-nccl', 'failures-nccl', 'failures-nccl-nodes',
                    'perf-against_nccl', 'nccl', 'conformance-nccl', 'cli-sim']
if not have_sim
  if not have_cuda
    sim_obstacle = 'the build has no CUDA, which needs nvcc 12.1 or later'
  elif host_machine.cpu_family() != 'x86_64'
    sim_obstacle = 'the simulated GPUs need x86-64'
  else
    sim_obstacle = 'the simulated GPUs need a C++ compiler'
  endif
  left_out += [['sim', sim_obstacle,
                ['sim-driver', 'plugins-sim', 'shrink-sim', 'chaos-sim', 'failures-cuda-ipc',
                 'multicast', 'conformance-sim', 'api-sim', 'device-sim', 'perf-gpu', 'link-traffic',
                 'process-sim', 'sharing-sim', 'observe-sim', 'buffers-sim', 'conformance-mixed-sim', 'example-buffers-sim'] +
                need_nccl_double]]
elif not have_nccl
  left_out += [['sim', 'the build has no nccl.h', need_nccl_double]]
endif
if not mpi.found()
  left_out += [['host', 'the build has no MPI',
                ['traffic-blocks', 'traffic-round-robin', 'deterministic-mpi',
                 'mpi', 'mpi-funneled', 'mpi-multiple', 'cli-nodes', 'perf-mpirun', 'compare-host', 'example',
                 'example-buffers', 'example-data-parallel', 'example-training',
                 'shrink-mpi', 'failures-mpi-nodes']]]
endif
foreach entry : left_out
  foreach name : entry[2]
    test(name, find_program('sh'), args: ['-c', 'echo "skipped, since $0"; exit 77', entry[1]],
         suite: entry[0], verbose: true)
  endforeach
endforeach
