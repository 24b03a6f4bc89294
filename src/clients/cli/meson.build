tutti_command = executable('tutti', 'allreduce_timer.c', 'append.c', 'devices.c', 'exec.c', 'info.c',
                           'main.c', 'multicast.c', 'search.c', 'status.c', 'tune.c', 'unused.c',
                           c_args: mpi.found() ? '-DHAVE_MPI' : [],
                           dependencies: tools_dep,
                           install: true,
                           install_rpath: '$ORIGIN/..' / get_option('libdir'))
