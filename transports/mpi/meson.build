# It is never unloaded, since MPI_Finalize calls back into it.
libtutti_mpi = shared_library('tutti-mpi', 'bootstrap.c', 'duplicate.c', 'moves.c', clock_source,
                              include_directories: source_include,
                              dependencies: [tutti_dep, mpi, threads],
                              link_args: '-Wl,-z,nodelete',
                              gnu_symbol_visibility: 'hidden',
                              version: meson.project_version(),
                              install: true,
                              install_rpath: '$ORIGIN')
tutti_mpi_dep = declare_dependency(link_with: libtutti_mpi, dependencies: [tutti_dep, mpi])
meson.override_dependency('tutti-mpi', tutti_mpi_dep)
pkgconfig.generate(libtutti_mpi, requires: libtutti,
                   description: 'Tutti communicators from MPI ones; compile with mpicc')
