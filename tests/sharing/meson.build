sharing = executable('sharing', 'main.c', 'zcopy.c',
                     have_cuda ? ['arrival.c', 'colocated.c', 'launch.c', 'time_slice.c'] : [],
                     c_args: have_cuda ? '-DHAVE_CUDA' : [],
                     dependencies: [support_dep, dl])

test('sharing', sharing, suite: 'host', timeout: 900)
if have_sim
  test('sharing-sim', sharing, args: ['--device', 'sim'], env: sim_env, depends: sim_depends,
       suite: 'sim', timeout: 900)
  test('sharing-sim-long', sharing, args: ['--device', 'sim', '--long'], env: sim_env,
       depends: sim_depends, suite: 'long', timeout: 900)
endif
