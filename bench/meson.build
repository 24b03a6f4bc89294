perf_sources = files(
    'perf/absent.c', 'perf/backend_tutti.c', 'perf/bandwidth.c', 'perf/buffers.c',
    'perf/collectives.c', 'perf/device_host.c', 'perf/flags.c', 'perf/json.c', 'perf/lineup.c',
    'perf/main.c', 'perf/measure.c', 'perf/options.c', 'perf/parse.c', 'perf/pattern.c',
    'perf/quit.c', 'perf/ratios.c', 'perf/record.c', 'perf/report.c', 'perf/roster.c',
    'perf/sweep.c', 'perf/team.c', 'perf/team_fork.c', 'perf/types.c',
    'perf/allocation.c', 'perf/backend_copy.c', 'perf/loop.c', 'perf/meeting.c',
    'perf/team_threads.c', 'perf/cases.c', 'perf/products.c', 'perf/communicators.c',
    'thread_list.c')
perf_dependencies = [tutti_dep, threads, dl, cc.find_library('m', required: false)]
perf_features = []
if mpi.found()
  perf_sources += files('perf/backend_mpi.c', 'perf/team_mpi.c')
  perf_dependencies += [tutti_mpi_dep, mpi]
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
                          dependencies: [tutti_dep, threads])
