# Driver behaviour, on the real driver and on the simulated one; and the simulation's strictness.
# CUDA 12's own default is too old for the kernels.
driver_test_archs = have_gpu_code ? [] : ['-arch=sm_80']
foreach arch : gpu_archs
  driver_test_archs += '-gencode=arch=compute_@0@,code=[sm_@0@,compute_@0@]'.format(arch)
endforeach
driver_test_fatbin = custom_target(
    'driver-test-fatbin', input: 'kernels.cu', output: 'kernels.fatbin',
    depfile: 'kernels.fatbin.d',
    command: [nvcc, '-fatbin', driver_test_archs, '-I' + meson.project_source_root() / 'src',
              '-I' + meson.project_source_root() / 'include',
              '@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@'])
driver_test_image = custom_target(
    'driver-test-image', input: driver_test_fatbin, output: 'kernel_image.c', capture: true,
    command: [find_program(cuda_root / 'bin/bin2c', 'bin2c'), '--const', '--type', 'longlong',
              '--name', 'kernel_image', '@INPUT@'])
driver_test_harness = declare_dependency(
    link_with: static_library('driver-test-harness', 'harness.c', 'fixture.c', 'peer_socket.c',
                              driver_test_image,
                              dependencies: [cuda_headers, cmocka]),
    dependencies: [cuda_headers, cmocka, threads, dl])

driver_behaviour = executable('driver-behaviour', 'behaviour.c', 'capture.c', 'contexts.c',
                              'memory.c', 'sharing.c', 'streams.c', dependencies: driver_test_harness)
test('driver-behaviour', driver_behaviour, suite: 'gpu', is_parallel: false, timeout: 300)

if have_sim
  driver_test_kernels = custom_target('driver-test-kernels', input: 'kernels.cu',
                                      output: 'kernels.so', depfile: 'kernels.so.d',
                                      command: sim_kernel_rule, build_by_default: true)
  driver_strictness = executable('driver-strictness', 'strictness.c', 'strict_kernels.c',
                                 'strict_multicast.c', 'strict_node.c', 'strict_rules.c',
                                 include_directories: sim_include, dependencies: driver_test_harness)
  foreach name, program : {'behaviour': driver_behaviour, 'strictness': driver_strictness}
    test('sim-driver-' + name, program, suite: 'sim', timeout: 120,
         env: sim_env + {'CUSIM_KERNELS': driver_test_kernels.full_path()},
         depends: [sim_driver, driver_test_kernels])
  endforeach
endif
