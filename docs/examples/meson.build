test('example', find_program('check'),
     args: [find_program('mpirun').full_path(),
            executable('allreduce', 'allreduce.c', dependencies: tutti_mpi_dep)],
     suite: 'host')

check_buffers = find_program('check_buffers')
buffers_example = [find_program('mpirun').full_path(),
                   executable('buffers', 'buffers.c', dependencies: tutti_mpi_dep)]
test('example-buffers', check_buffers, args: ['host', buffers_example], suite: 'host', timeout: 300)
if have_sim
  test('example-buffers-sim', check_buffers, args: ['GPU', buffers_example], env: sim_env,
       depends: sim_depends, suite: 'sim', timeout: 300)
endif

test('example-training', find_program('check_training'),
     args: [executable('training', 'training.c', dependencies: tutti_mpi_dep), '4'],
     suite: 'host', timeout: 300, verbose: true)

# A sanitized libtutti links only into a sanitized program.
if have_cuda and have_cudart and get_option('b_sanitize') in ['none', '']
  mpi_package = get_option('mpi_package')
  if mpi_package == ''
    is_open_mpi = cc.has_header_symbol('mpi.h', 'OPEN_MPI', dependencies: mpi)
    mpi_package = is_open_mpi ? 'ompi-c' : 'mpich'
  endif
  test('example-data-parallel', find_program('check_data_parallel'), suite: 'host',
       args: [meson.project_build_root(), mpi_package, meson.current_build_dir() / 'data_parallel',
              cc.cmd_array()],
       env: {'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path'))}, depends: libtutti_mpi)
else
  test('example-data-parallel', find_program('sh'), suite: 'host', verbose: true,
       args: ['-c', 'echo "skipped, since the build has no cudart, or has a sanitizer"; exit 77'])
endif
