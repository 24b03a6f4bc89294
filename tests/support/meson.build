support_dependencies = [tutti_dep, cmocka, threads, dl, cuda_headers, cc.find_library('m')]
support = static_library(
    'support',
    'batch.c', 'bound.c', 'call.c', 'check.c', 'crew.c', 'fatal.c', 'footprint.c',
    'layout.c', 'memory.c', 'options.c', 'pattern.c',
    'rank.c', 'reference.c', 'rig.c', 'scenarios.c', 'sharing.c',
    'threads.c', 'trial.c', 'verify.c', 'worker.c',
    have_cuda ? ['gpu.c', 'gpu_memory.c'] : 'gpu_absent.c',
    c_args: '-ffp-contract=off',
    include_directories: tests_include,
    implicit_include_directories: false,
    dependencies: support_dependencies)
support_dep = declare_dependency(link_with: support, include_directories: tests_include,
                                 dependencies: support_dependencies)

# With this too, a program's ranks are MPI's, on the nodes of tests/nodes/rig.
if mpi.found()
  mpi_crew_dep = declare_dependency(sources: files('mpi_crew.c'),
                                    dependencies: [support_dep, tutti_mpi_dep])
endif
