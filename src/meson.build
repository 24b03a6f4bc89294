library_sources = files('base/types.c')
library_parts = []
subdir('reduce')
internals = static_library('internals', library_sources, link_whole: library_parts,
                           include_directories: [public_include, source_include])
internals_dep = declare_dependency(link_with: internals,
                                   include_directories: [public_include, source_include])
libtutti = shared_library('tutti', link_whole: internals)
tutti_dep = declare_dependency(link_with: libtutti, include_directories: public_include)
tutti_mpi_dep = declare_dependency(dependencies: [tutti_dep, mpi])
