# The same objects as tutti-perf, with a layer that can corrupt the calls of the libraries.
tampered_calls = ['tutti_allreduce', 'tutti_allreduce_rms_norm', 'tutti_gather', 'tutti_alltoallv', 'tutti_barrier',
                  'tutti_recv', 'tutti_group_begin', 'tutti_group_end', 'MPI_Allreduce',
                  'clock_gettime']
tampered_perf = executable('tampered-perf', 'tamper.c', c_args: perf_features,
                           objects: tutti_perf.extract_all_objects(recursive: false),
                           link_args: '-Wl,--wrap=' + ',--wrap='.join(tampered_calls),
                           dependencies: perf_dependencies)

perf_tests = {'table': [tutti_perf], 'flags': [tutti_perf], 'faults': [tampered_perf],
              'scripts': [], 'json': [tampered_perf], 'bandwidth': [tampered_perf],
              'names': [perf_names_dir], 'configure': [], 'buffers': [tampered_perf],
              'fault_times': [tutti_faults], 'random': [tampered_perf], 'split': [tampered_perf],
              'launchers': [tutti_perf, tutti_faults, tutti_command]}
if mpi.found()
  perf_tests += {'mpirun': [tampered_perf, find_program('mpirun').full_path()]}
else
  perf_tests += {'without_mpi': [tutti_perf]}
endif
foreach name, arguments : perf_tests
  test('perf-' + name, find_program(name + '.sh'), args: arguments, suite: 'host', timeout: 300,
       depends: perf_names)
endforeach

if have_sim
  touch_kernel = custom_target('touch-kernel', input: 'touch.cu', output: 'touch.so',
                               depfile: 'touch.so.d', command: sim_kernel_rule)
  perf_tests = {'gpu': [tampered_perf, sim_kernels, touch_kernel]}
  if have_nccl
    perf_tests += {'against_nccl': [tampered_perf, nccl_double, old_nccl_double, cublas_double]}
  endif
  foreach name, arguments : perf_tests
    test('perf-' + name, find_program(name + '.sh'), args: arguments, suite: 'sim', timeout: 300,
         env: sim_env, depends: sim_depends)
  endforeach
endif
