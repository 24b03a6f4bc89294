# The simulated libcuda.so.1: see README.md.
have_sim = host_machine.cpu_family() == 'x86_64' and add_languages('cpp', required: false,
                                                                   native: false)
if not have_sim
  subdir_done()
endif

sim_include = include_directories('.')
sim_stack_kib = '@0@'.format(get_option('b_sanitize')).contains('address') ? 16 : 4
sim_driver = shared_library(
    'cuda',
    files('driver/call.c', 'driver/capture.c', 'driver/context.c', 'driver/device.c',
          'driver/engine.c', 'driver/entry_points.c', 'driver/errors.c', 'driver/event.c',
          'driver/fiber.c', 'driver/graph.c', 'driver/green.c', 'driver/grid.c', 'driver/heap.c', 'driver/init.c',
          'driver/ipc.c', 'driver/module.c', 'driver/multicast.c',
          'driver/object.c', 'driver/pointer.c', 'driver/pool.c',
          'driver/protection.c', 'driver/region.c', 'driver/report.c', 'driver/residency.c',
          'driver/settings.c', 'driver/stream.c', 'driver/switch.c',
          'driver/traffic.c', 'driver/transfer.c', 'driver/vmm.c'),
    soversion: '1',
    include_directories: include_directories('..'),
    dependencies: [cuda_headers, threads, dl],
    # Fibers cannot run under a shadow stack, and have no room for lazy binding.
    c_args: ['-fcf-protection=none', '-DSIM_STACK_KIB=@0@'.format(sim_stack_kib)],
    link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'driver/exports.map',
                '-Wl,-Bsymbolic', '-Wl,-z,nodelete', '-Wl,-z,now'],
    link_depends: 'driver/exports.map')

# A misaligned access traps, as on a GPU. Kernels pun types freely, which nvcc tolerates.
sim_kernel_command = meson.get_compiler('cpp').cmd_array() + cuda_include_args + [
    '-I' + meson.current_source_dir() / 'kernel',
    '-I' + meson.project_source_root() / 'src',
    '-I' + meson.project_source_root() / 'include',
    '-std=c++17', '-O1', '-g1', '-shared', '-fPIC', '-fvisibility=hidden', '-ffp-contract=off',
    '-fno-strict-aliasing', '-fno-exceptions', '-fsanitize=alignment',
    '-fsanitize-undefined-trap-on-error', '-x', 'c++']
sim_kernel_rule = sim_kernel_command + ['@INPUT@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@']

# With the kernels on packets, which share most of its code.
sim_kernels = custom_target('sim-kernels', input: '../../transports/cuda_ipc/kernels.cu',
                            output: 'kernels.so', depfile: 'kernels.so.d',
                            command: [sim_kernel_rule, '-O2', '-include',
                                      files('../../transports/cuda_ipc/packet_kernels.cu')],
                            build_by_default: true)
sim_nvml = shared_library('nvidia-ml', 'nvml.c', 'driver/report.c', 'driver/settings.c',
                          soversion: '1', gnu_symbol_visibility: 'hidden',
                          include_directories: include_directories('..'))
sim_depends = [sim_driver, sim_nvml, sim_kernels]
sim_depends += custom_target('sim-norm-kernels', input: '../../transports/cuda_ipc/norm_kernels.cu',
                             output: 'norm_kernels.so', depfile: 'norm_kernels.so.d',
                             command: sim_kernel_rule, build_by_default: true)
sim_depends += custom_target('sim-host-kernels', input: '../../transports/cuda_ipc/host/kernels.cu',
                             output: 'host_kernels.so', depfile: 'host_kernels.so.d',
                             command: sim_kernel_rule, build_by_default: true)
sim_depends += custom_target('sim-local-kernels', input: '../../src/device/cuda/local_kernels.cu',
                             output: 'local_kernels.so', depfile: 'local_kernels.so.d',
                             command: sim_kernel_rule, build_by_default: true)
foreach name, folder : {'routed': 'src/device/cuda', 'ipc_routed': 'transports/cuda_ipc'}
  sim_depends += custom_target('sim-@0@-kernels'.format(name),
                               input: '../..' / folder / 'routed_kernels.cu',
                               output: name + '_kernels.so', depfile: name + '_kernels.so.d',
                               command: sim_kernel_rule, build_by_default: true)
endforeach
sim_depends += custom_target('sim-multicast-kernels', input: '../../transports/multicast/kernels.cu',
                             output: 'multicast_kernels.so', depfile: 'multicast_kernels.so.d',
                             command: sim_kernel_rule, build_by_default: true)

# The double of NCCL lies beside the driver, so that the same search path selects both. It is built
# against the real nccl.h, and so checks what the library declares for itself.
if have_nccl
  double_options = {'include_directories': [tests_include, source_include, public_include],
                    'dependencies': [cuda_headers, threads, cc.find_library('m')]}
  double_parts = static_library('nccl-double', 'nccl/arithmetic.c', 'nccl/comm.c', 'nccl/group.c',
                                'nccl/launch.c', 'nccl/memory.c', '../support/reference.c',
                                clock_source,
                                c_args: '-ffp-contract=off', pic: true, kwargs: double_options)
  double_options += {'link_whole': double_parts, 'link_with': sim_driver,
                     'link_args': '-Wl,-Bsymbolic'}
  nccl_double = shared_library('nccl', 'nccl/calls.c', soversion: '2', c_args: '-DVERSION=23203',
                               kwargs: double_options)
  old_nccl_double = shared_module('nccl-2.27', 'nccl/calls.c', c_args: '-DVERSION=22703',
                                  kwargs: double_options)
  sim_depends += nccl_double
endif
sim_env = {'LD_LIBRARY_PATH': meson.current_build_dir()}

# link_with would add a run path, which would hide the real driver. The empty header only makes
# the driver be built first.
cuda_driver_dep = declare_dependency(
    sources: custom_target('sim-driver-built', output: 'sim_driver_built.h', depends: sim_driver,
                           command: ['touch', '@OUTPUT@']),
    link_args: ['-L' + meson.current_build_dir(), '-l:libcuda.so.1'],
    dependencies: cuda_headers)
