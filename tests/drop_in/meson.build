if have_drop_in
  # Unlike a RUNPATH, an RPATH beats LD_LIBRARY_PATH, where the double is.
  old_rpath = '-Wl,--disable-new-dtags'
  drop_in_tests = executable('drop-in', 'underlying_nccl.c', 'calls.c', 'creation.c', 'destroy.c', 'later.c',
                             'grow.c', 'main.c', 'process.c', 'streams.c', 'windows.c',
                             dependencies: support_dep, link_with: drop_in,
                             link_args: old_rpath)
endif
if not have_drop_in or not have_sim
  foreach name : ['drop-in', 'drop-in-nodes', 'drop-in-allocator', 'drop-in-exec',
                  'drop-in-exec-nodes', 'drop-in-exports']
    test(name, find_program('sh'), suite: 'sim', verbose: true,
         args: ['-c', 'echo "skipped, since the build has no drop-in or no simulated GPUs"; exit 77'])
  endforeach
  subdir_done()
endif
subdir('wheel')

test('drop-in-exports', find_program('exports'), suite: 'host',
     args: [drop_in, cc.cmd_array(), cuda_include_args])

drop_in_needs = []
on_two_nodes = [files('../nodes/cluster'), '1+1']
commands = {'drop-in': [drop_in_tests, '--device', 'sim'],
            'drop-in-nodes': on_two_nodes + [drop_in_tests, '--device', 'sim', '--only', 'underlying NCCL:*']}
# A sanitizer's library must come before all that is preloaded.
if get_option('b_sanitize') in ['none', '']
  framework = shared_library('framework', 'framework.c', dependencies: cuda_headers,
                             link_with: wheel_nccl, link_args: old_rpath)
  application = executable('application', 'application.c', link_with: framework)
  commands += {'drop-in-exec': [files('exec'), tutti_command, libtutti, drop_in, application],
               'drop-in-exec-nodes': on_two_nodes + [files('nodes'), tutti_command, application,
                                                     allocator],
               'drop-in-allocator': ['LD_PRELOAD=' + allocator.full_path(), drop_in_tests,
                                     '--device', 'sim', '--only', 'underlying NCCL: the NCCL that*']}
  drop_in_needs = [allocator]
else
  foreach name : ['drop-in-exec', 'drop-in-exec-nodes', 'drop-in-allocator']
    commands += {name: ['sh', '-c', 'echo "skipped, since the build has a sanitizer"; exit 77']}
  endforeach
endif
# Meson would put every library's folder on the path, and these tests are about what is found there.
foreach name, command : commands
  test(name, find_program('env'), args: ['LD_LIBRARY_PATH=' + sim_env['LD_LIBRARY_PATH'], command],
       env: sim_env, depends: [sim_depends, wheel_nccl, drop_in_link, drop_in_needs], suite: 'sim',
       timeout: 600)
endforeach
