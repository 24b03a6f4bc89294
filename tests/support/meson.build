support_dependencies = [tutti_dep, cmocka, threads, dl, cuda_headers, cc.find_library('m')]
support = static_library(
    'support',
    'batch.c', 'error_bound.c', 'experts_case.c', 'call.c', 'check.c', 'launcher.c', 'fatal.c', 'footprint.c',
    'layout.c', 'memory.c', 'norm_reference.c', 'options.c', 'pattern.c', 'process.c',
    'rank.c', 'reference.c', 'cluster.c', 'memory_tests.c', 'buffer_mode.c',
    'threads.c', 'test.c', 'test_clock.c', 'verify.c', 'worker.c',
    have_cuda ? ['gpu.c', 'gpu_memory.c'] : 'gpu_absent.c',
    c_args: '-ffp-contract=off',
    include_directories: tests_include,
    implicit_include_directories: false,
    dependencies: support_dependencies)
support_dep = declare_dependency(link_with: support, include_directories: tests_include,
                                 dependencies: support_dependencies)

# With this too, a program's ranks are MPI's, on the nodes of tests/nodes/cluster.
if mpi.found()
  mpi_launcher_dep = declare_dependency(sources: files('mpi_launcher.c'),
                                    dependencies: [support_dep, tutti_mpi_dep])
endif
