nccl_tests = executable('nccl', 'exit.c', 'fusion.c', 'groups.c', 'main.c', 'start.c',
                        dependencies: support_dep)
if have_sim and have_nccl
  test('nccl', nccl_tests, args: ['--device', 'sim', '--nccl'], env: sim_env, depends: sim_depends,
       suite: 'sim', timeout: 600)
  # A sanitizer has an allocator of its own, which must come first.
  if get_option('b_sanitize') in ['none', '']
    allocator = shared_module('allocator', 'allocator.c')
    test('nccl-allocator', find_program('env'), suite: 'sim', timeout: 600, env: sim_env,
         depends: [sim_depends, allocator, nccl_tests],
         args: ['LD_PRELOAD=' + allocator.full_path(), nccl_tests.full_path(), '--device', 'sim',
                '--nccl', '--only', 'it serves where*'])
  endif
  # tests/nodes runs the whole suite on the double.
  forced = {'env': sim_env + {'TUTTI_TRANSPORTS': 'nccl'}, 'depends': sim_depends, 'timeout': 1800}
  test('conformance-nccl', conformance, suite: 'sim', kwargs: forced,
       args: ['--device', 'sim', '--nccl', '--ranks', '1,3', '--calls', '40', '--only', '* mixed*'])
  test('conformance-nccl-long', conformance, suite: 'long', kwargs: forced, is_parallel: false,
       args: ['--device', 'sim', '--nccl', '--ranks', '1,2,3'])
endif
