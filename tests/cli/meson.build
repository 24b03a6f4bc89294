cli_arguments = [tutti_command] + (mpi.found() ? [find_program('mpirun').full_path()] : [])
test('cli', find_program('run'), args: ['host', cli_arguments], suite: 'host', timeout: 300)
if mpi.found()
  test('cli-nodes', find_program('run'), args: ['nodes', cli_arguments], suite: 'host', timeout: 300)
endif
if have_sim and have_nccl
  test('cli-sim', find_program('run'), args: ['sim', cli_arguments], env: sim_env,
       depends: sim_depends, suite: 'sim', timeout: 300)
endif
test('tune', find_program('tune'), args: ['host', cli_arguments], suite: 'host', timeout: 300)
test('tune-full-disk', find_program('tune'), args: ['full', tutti_command], suite: 'host')
if have_sim
  test('tune-multicast', find_program('tune'), args: ['switch', tutti_command], env: sim_env,
       depends: sim_depends, suite: 'sim', timeout: 300)
  test('tune-sim', find_program('tune'), args: ['sim', tutti_command], env: sim_env,
       depends: [sim_depends, tutti_perf], suite: 'long', timeout: 300)
endif
