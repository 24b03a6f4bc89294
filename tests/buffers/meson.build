buffers = executable(
    'buffers', 'main.c', 'collectives.c', 'lifetime.c', 'local.c',
    'memory.c', 'order.c', 'refusals.c', 'values.c', 'handle.c',
    have_cuda ? 'gpu.c' : [], have_sim ? 'shortage.c' : [],
    c_args: [have_cuda ? '-DHAVE_CUDA' : [], have_sim ? '-DHAVE_SIM' : []],
    dependencies: support_dep)
if mpi.found()
  buffers_mpi = executable('buffers-mpi', dependencies: mpi_launcher_dep,
                           objects: buffers.extract_all_objects(recursive: false))
endif

test('buffers', buffers, args: ['--ranks', '1,2,5'], suite: 'host', timeout: 900)
if have_sim
  test('buffers-sim', buffers, args: ['--device', 'sim', sanitized ? '--light' : []],
       env: sim_env, depends: sim_depends,
       suite: 'sim', timeout: 900)
  test('buffers-sim-long', buffers, args: ['--device', 'sim', '--ranks', '1,2,4,8', '--long'],
       env: sim_env, depends: sim_depends, suite: 'long', is_parallel: false, timeout: 3600)
endif

# The conformance suite's pointer calls, on memory that peers have mapped.
test('conformance-mixed', conformance, args: ['--memory', 'mixed', '--only', 'random program*'],
     suite: 'host', timeout: 900)
if have_sim
  test('conformance-mixed-sim', conformance,
       args: ['--device', 'sim', '--memory', 'mixed', '--calls', '20', '--only', 'random program*'],
       env: sim_env, depends: sim_depends, suite: 'sim', timeout: 900)
endif
foreach memory : ['owned', 'registered', 'mixed']
  test('conformance-long-' + memory, conformance, args: ['--memory', memory, '--ranks', '2,5,8'],
       suite: 'long', is_parallel: false, timeout: 3600)
  if have_sim
    test('conformance-sim-long-' + memory, conformance,
         args: ['--device', 'sim', '--memory', memory, '--ranks', '2,4', '--calls', '40'],
         env: sim_env, depends: sim_depends, suite: 'long', is_parallel: false, timeout: 3600)
  endif
endforeach
