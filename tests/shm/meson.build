# The library's process_vm_readv is the test's own.
shm_tests = executable('shm', 'main.c', 'run_ahead.c', 'single_copy.c', 'streaming.c',
                       dependencies: support_dep, export_dynamic: true)

test('shm', shm_tests, suite: 'host', timeout: 900)
