# Multicast objects, and transport multicast. `report` runs these tests behind a real switch.
multicast_images = {}
foreach symbol, source : {'object_test_fatbin': 'kernels.cu', '__wrap_multicast_fatbin': 'loops.cu'}
  fatbin = custom_target(source + '.fatbin', input: source, output: source + '.fatbin',
                         depfile: source + '.fatbin.d', command: compile_fatbin)
  multicast_images += {source: custom_target(source + '.c', input: fatbin, output: source + '.c',
                                             command: [embed_fatbin, symbol, '@INPUT@'],
                                             capture: true)}
endforeach

multicast_suite = executable('multicast', 'main.c', 'calls.c', 'choice.c', 'fallbacks.c',
                             'hangs.c', 'objects.c', 'owned.c', multicast_images['kernels.cu'],
                             dependencies: support_dep)

# A libtutti.so.0 for GPUs without a switch, which LD_LIBRARY_PATH selects: see loops.h.
multicast_loops = shared_library(
    'libtutti', 'loops.c', multicast_images['loops.cu'], name_prefix: '', soversion: '0',
    link_whole: internals, include_directories: [public_include, source_include],
    dependencies: [threads, dl, cuda_headers], link_depends: '../../src/tutti.map',
    link_args: ['-Wl,--version-script=' + meson.project_source_root() / 'src/tutti.map',
                '-Wl,--wrap=multicast_fatbin,--wrap=multicast_check_team',
                '-Wl,--wrap=multicast_mapping_open,--wrap=multicast_mapping_close'])

if have_sim
  object_kernels = custom_target('object-test-kernels', input: 'kernels.cu', output: 'kernels.so',
                                 depfile: 'kernels.so.d', command: sim_kernel_rule,
                                 build_by_default: true)
  switch_env = sim_env + {'CUSIM_MULTICAST': 'on'}
  forced_env = switch_env + {'TUTTI_TRANSPORTS': 'multicast'}
  on_switch = ['--device', 'sim', '--any-order']
  test('multicast-objects', multicast_suite, args: [on_switch, '--only', 'objects:*'],
       env: switch_env + {'CUSIM_KERNELS': object_kernels.full_path()},
       depends: [sim_driver, object_kernels], suite: 'sim', timeout: 300)

  # name: [program, variables, options, suite]
  switch_runs = {
    'calls': [multicast_suite, switch_env, ['--only', 'calls:*'], 'sim'],
    'fall-back': [multicast_suite, switch_env, ['--only', 'fall-back:*'], 'sim'],
    'choice': [multicast_suite, switch_env, ['--only', 'choice:*'], 'sim'],
    'hangs': [multicast_suite, switch_env, ['--only', 'hangs:*'], 'sim'],
    'hangs-long': [multicast_suite, switch_env, ['--only', 'hangs:*', '--long'], 'long'],
    'programs': [conformance, forced_env,
                 ['--ranks', '2,4,8', '--calls', '40', '--only', 'random program, [mp]*'], 'sim'],
    'graphs': [conformance, forced_env, ['--only', 'every kind of call in a graph, mixed*'], 'sim'],
    'conformance': [conformance, forced_env, ['--ranks', '2,4,8', '--calls', '40'], 'long'],
    'owned': [conformance, forced_env, ['--calls', '40', '--memory', 'owned'], 'long'],
  }
  foreach name, run : switch_runs
    test('multicast-' + name, run[0], args: [on_switch, run[2]], env: run[1], depends: sim_depends,
         suite: run[3], timeout: 1800)
  endforeach
  test('multicast-report', find_program('report'),
       args: ['--simulated', '--built', meson.project_build_root(), '--output',
              meson.current_build_dir() / 'report.txt'],
       depends: [sim_depends, multicast_suite, conformance, failures, tutti_perf, tutti_command],
       suite: 'long', timeout: 1800)
endif
