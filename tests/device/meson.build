device_suite = executable(
    'device', 'main.c', 'fixture.c', 'devices.c', 'hazards.c', 'host_calls.c', 'memory.c',
    'program.c', 'streams.c', 'waiters.c',
    have_cuda ? ['cublas.c', 'faults.c', 'gpus.c', 'graphs.c'] : [],
    c_args: have_cuda ? '-DHAVE_CUDA' : [],
    dependencies: support_dep)
if mpi.found()
  device_mpi = executable('device-mpi', dependencies: mpi_launcher_dep,
                          objects: device_suite.extract_all_objects(recursive: false))
endif

test('device', device_suite, args: ['--ranks', '2,3'], suite: 'host', timeout: 600)
if have_sim
  cublas_double = shared_library('cublas', 'cublas_double.c', soversion: '13',
                                 dependencies: cuda_driver_dep)
  test('device-sim', device_suite, args: ['--device', 'sim'],
       env: {'LD_LIBRARY_PATH': sim_env['LD_LIBRARY_PATH'] + ':' + meson.current_build_dir()},
       depends: [sim_depends, cublas_double], suite: 'sim', timeout: 600)
endif
