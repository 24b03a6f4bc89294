perf_sources = files(
    'perf/absent.c', 'perf/allocation.c', 'perf/backend_copy.c', 'perf/backend_tutti.c',
    'perf/bandwidth.c', 'perf/buffers.c', 'perf/cases.c', 'perf/collectives.c',
    'perf/communicators.c', 'perf/device_host.c', 'perf/flags.c', 'perf/json.c',
    'perf/json_report.c', 'perf/loop.c', 'perf/main.c', 'perf/matmul.c', 'perf/measure.c',
    'perf/experts.c',
    'perf/norm.c', 'perf/options.c', 'perf/pattern.c', 'perf/random.c', 'perf/rank_info.c',
    'perf/ratios.c', 'perf/report.c',
    'perf/setup.c', 'perf/split.c', 'perf/sweep.c', 'perf/timeout.c', 'perf/touch.c',
    'perf/types.c', 'thread_list.c')
perf_dependencies = [tools_dep, dl]
perf_features = []
if mpi.found()
  perf_sources += files('perf/backend_mpi.c')
  perf_features += '-DHAVE_MPI'
endif
if have_cuda
  perf_sources += files('perf/device_cuda.c')
  perf_dependencies += cuda_headers
  perf_features += '-DHAVE_CUDA'
endif
if have_nccl
  perf_sources += files('perf/backend_nccl.c')
  perf_features += '-DHAVE_NCCL'
endif

tutti_perf = executable('tutti-perf', perf_sources, c_args: perf_features,
                        dependencies: perf_dependencies, install: true,
                        install_rpath: '$ORIGIN/..' / get_option('libdir'))
subdir('names')

tutti_faults = executable('tutti-faults', 'faults.c', 'idle.c', 'thread_list.c',
                          dependencies: tools_dep)
