# The files through which CMake's find_package(tutti) finds an installation.
cmake_dir = get_option('libdir') / 'cmake' / 'tutti'
configure_file(input: 'tutti-config.cmake.in', output: 'tutti-config.cmake', install_dir: cmake_dir,
               configuration: {'VERSION': meson.project_version(),
                               'SOVERSION': meson.project_version().split('.')[0],
                               'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
                               'CMAKEDIR': get_option('prefix') / cmake_dir})
configure_file(input: 'tutti-config-version.cmake.in', output: 'tutti-config-version.cmake',
               install_dir: cmake_dir, configuration: {'VERSION': meson.project_version()})
