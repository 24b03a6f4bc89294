# The names of nccl-tests' programs, as links to tutti-perf. The loader follows a link before it
# looks for libraries, so they work from any prefix.
names_dir = get_option('libexecdir') / 'tutti'
installed_perf = get_option('bindir') / 'tutti-perf'
if fs.is_absolute(names_dir) or fs.is_absolute(installed_perf)
  installed_perf = get_option('prefix') / installed_perf
else
  foreach level : names_dir.split('/')
    installed_perf = '..' / installed_perf
  endforeach
endif

ln = find_program('ln')
perf_names = []
perf_names_dir = meson.current_build_dir()
foreach collective : ['all_gather', 'all_gatherv', 'all_reduce', 'alltoall', 'alltoallv', 'barrier',
                      'broadcast', 'gather', 'gatherv', 'reduce', 'reduce_scatter',
                      'reduce_scatterv', 'scatter', 'scatterv', 'sendrecv']
  name = collective + '_perf'
  perf_names += custom_target(name, output: name, depends: tutti_perf, build_by_default: true,
                              command: [ln, '-sf', '../tutti-perf', '@OUTPUT@'])
  install_symlink(name, pointing_to: installed_perf, install_dir: names_dir)
endforeach
