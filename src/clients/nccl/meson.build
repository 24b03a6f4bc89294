have_drop_in = have_nccl and cc.get_define('NCCL_VERSION_CODE', prefix: '#include <nccl.h>',
                                           dependencies: cuda_headers).version_compare('>= 22800')
if not have_drop_in
  message('the drop-in libnccl.so.2 is off: it needs the nccl.h of NCCL 2.28 or later')
  subdir_done()
endif

drop_in_folder = get_option('libdir') / 'tutti'
drop_in = shared_library('nccl', 'call_config.c', 'calls.c', 'create.c', 'destroy.c', 'group.c',
                         'grow.c', 'handle.c', 'jobs.c', 'memory.c', 'options.c', 'parameters.c',
                         'queries.c', 'report.c', 'split.c', 'unsupported.c', 'window.c',
                         include_directories: source_include,
                         dependencies: [tutti_dep, cuda_headers, threads],
                         link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete',
                                     '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
                         link_depends: 'exports.map',
                         soversion: '2',
                         install: true,
                         install_dir: drop_in_folder,
                         install_rpath: '$ORIGIN/..')

# A name that no other folder has, for `tutti exec` where the path cannot stand in LD_PRELOAD.
drop_in_link = custom_target('drop-in-link', output: 'libtutti-nccl.so', depends: drop_in,
                             command: ['ln', '-sf', 'libnccl.so.2', '@OUTPUT@'],
                             build_by_default: true)
install_symlink('libtutti-nccl.so', pointing_to: 'libnccl.so.2', install_dir: drop_in_folder)
