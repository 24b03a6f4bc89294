mpirun = find_program('mpirun').full_path()
test('mpi', find_program('run'),
     args: [mpirun, '5', executable('create', 'create.c', dependencies: [tutti_mpi_dep, cmocka])],
     suite: 'host', timeout: 300)

mpi_transport = executable('transport', 'spy.c', 'transport.c', export_dynamic: true,
                           dependencies: [tutti_mpi_dep, support_dep])
foreach level : ['funneled', 'multiple']
  test('mpi-' + level, find_program('run'), args: [mpirun, '3', mpi_transport, level],
       suite: 'host', timeout: 300)
endforeach
test('mpi-long', find_program('run'), args: [mpirun, '3', mpi_transport, 'serialized', '--long'],
     suite: 'long', is_parallel: false, timeout: 900)

test('mpi-progress', cluster, env: {'CLUSTER_MPIRUN_OPTIONS': '--mca btl_tcp_sndbuf 8192'},
     args: ['1+1', find_program('../nodes/launch').full_path(),
            executable('progress', 'progress.c', dependencies: [tutti_mpi_dep, cmocka])],
     suite: 'host', timeout: 300)
