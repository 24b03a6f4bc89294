test('mpi', find_program('run'),
     args: [find_program('mpirun').full_path(),
            executable('create', 'create.c', dependencies: [tutti_mpi_dep, cmocka])],
     suite: 'host', timeout: 300)
