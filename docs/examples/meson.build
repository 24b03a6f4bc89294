test('example', find_program('check'),
     args: [find_program('mpirun').full_path(),
            executable('allreduce', 'allreduce.c', dependencies: tutti_mpi_dep)],
     suite: 'host')
