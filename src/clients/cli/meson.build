tutti_command = executable('tutti', 'devices.c', 'exec.c', 'info.c', 'job.c', 'main.c', 'status.c',
                           'job_fork.c', 'multicast.c', 'search.c', 'stopwatch.c', 'tune.c',
                           mpi.found() ? 'job_mpi.c' : [],
                           c_args: mpi.found() ? '-DHAVE_MPI' : [],
                           dependencies: [mpi.found() ? tutti_mpi_dep : tutti_dep, threads,
                                          cc.find_library('m', required: false)],
                           install: true,
                           install_rpath: '$ORIGIN/..' / get_option('libdir'))
