tutti_command = executable('tutti', 'devices.c', 'exec.c', 'info.c', 'job.c', 'main.c', 'status.c',
                           mpi.found() ? 'job_mpi.c' : [],
                           c_args: mpi.found() ? '-DHAVE_MPI' : [],
                           dependencies: mpi.found() ? tutti_mpi_dep : tutti_dep,
                           install: true,
                           install_rpath: '$ORIGIN/..' / get_option('libdir'))
