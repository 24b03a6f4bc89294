# What `tutti` and the benchmarks share.
tools_dependencies = [tutti_dep, threads, cc.find_library('m', required: false)]
if mpi.found()
  tools_dependencies += [tutti_mpi_dep, mpi]
endif
tools_common = static_library('tools', 'fail.c', 'file.c', 'job.c', 'job_fork.c',
                              'job_launcher.c', 'job_split.c', 'job_threads.c',
                              mpi.found() ? 'job_mpi.c' : 'job_mpi_absent.c', 'shm_group.c',
                              'timing.c', '../../base/parse.c', '../../base/text.c',
                              include_directories: source_include,
                              dependencies: tools_dependencies)
tools_dep = declare_dependency(link_with: tools_common, include_directories: source_include,
                               dependencies: tools_dependencies)
