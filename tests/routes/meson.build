example_transport = files('../../docs/examples/socket_transport.c')
plugins = [shared_module('socket', example_transport, name_prefix: '',
                         include_directories: public_include),
           shared_module('future', 'future.c', name_prefix: '', include_directories: public_include)]
plugin_tests = executable('plugins', 'adapter.c', 'main.c', 'registry.c', 'spy.c', example_transport,
                          have_cuda ? 'staging.c' : [],
                          c_args: ['-DPLUGIN_FOLDER="@0@"'.format(meson.current_build_dir()),
                                   have_cuda ? '-DHAVE_CUDA' : []],
                          dependencies: support_dep)
outside = find_program('outside')
deterministic = find_program('deterministic')
compiler = ' '.join(cc.cmd_array())
with_socket = {'TUTTI_PLUGINS': plugins[0].full_path()}

test('route-choice', executable('choice', 'choice.c', dependencies: [internals_dep, cmocka]),
     suite: 'host')
test('plugins', plugin_tests, depends: plugins, suite: 'host', timeout: 300)
test('conformance-plugin', outside, args: [compiler, conformance, '--ranks', '1,3', '--calls', '50'],
     suite: 'host', timeout: 900)
test('requests-plugin-nodes', cluster,
     args: ['--round-robin', '2+1', api, '--any-rounding', '--only', 'request*'],
     env: with_socket, depends: plugins, suite: 'host', timeout: 300)
host_stream_tests = ['--any-rounding', '--ranks', '3', '--only', '@(*send*|*receive*|*host streams,*)']
test('streams-plugin-nodes', cluster, args: ['--round-robin', '2+1', device_suite, host_stream_tests],
     env: with_socket, depends: plugins, suite: 'host', timeout: 300)
# A rank of the smaller node carries three rails.
test('conformance-plugin-nodes', cluster,
     args: ['--round-robin', '3+1+2', conformance, '--ranks', '6', '--any-rounding', '--calls', '100',
            '--only', '*, 6 ranks'],
     env: with_socket, depends: plugins, suite: 'host', timeout: 900)
# Enough nodes for small calls to pass through a third, and not a power of two.
test('conformance-plugin-five-nodes', cluster,
     args: ['--round-robin', '2+1+1+2+1', conformance, '--ranks', '7', '--any-rounding', '--calls',
            '60', '--only', '!(norm: random*|*pipelined*), 7 ranks'],
     env: with_socket, depends: plugins, suite: 'host', timeout: 900)

if mpi.found()
  traffic = executable('traffic', 'traffic.c', dependencies: mpi_launcher_dep)
  foreach order, flags : {'blocks': [], 'round-robin': ['--round-robin']}
    test('traffic-' + order, cluster, suite: 'host', timeout: 600,
         args: [flags, '2+2', traffic, '--any-rounding', '--only', '!(exact*)'])
  endforeach
  foreach name, layout : {'two': '2+2', 'three': '2+2+2', 'wide': '3+3'}
    test('traffic-exact-' + name, cluster, suite: 'host', timeout: 600,
         args: [layout, traffic, '--only', 'exact on @0@:*'.format(layout)])
  endforeach
  # The double of NCCL uses no link, so MPI carries the same messages.
  foreach name, layout : have_sim ? {'two': '2+2', 'three': '2+2+2'} : {}
    test('traffic-exact-sim-' + name, cluster, suite: 'sim', timeout: 600, depends: sim_depends,
         env: small_gpus_env + {'TUTTI_TRANSPORTS': 'cuda_ipc,mpi'},
         args: [layout, traffic, '--device', 'sim', '--only', 'exact on @0@:*'.format(layout)])
  endforeach
  test('streams-mpi-nodes', cluster, args: ['--round-robin', '2+1', device_mpi, host_stream_tests],
       suite: 'host', timeout: 300)
  test('deterministic-mpi', deterministic, args: conformance_mpi, suite: 'host', timeout: 900)
endif

if have_sim
  test('plugins-sim', plugin_tests, args: ['--device', 'sim'], env: sim_env,
       depends: [plugins, sim_depends], suite: 'sim', timeout: 300)
  test('conformance-staged', conformance, suite: 'sim', depends: [plugins, sim_depends], timeout: 600,
       env: small_gpus_env + with_socket + {'TUTTI_TRANSPORTS': 'socket'},
       args: ['--device', 'sim', '--ranks', '3', '--calls', '40', '--only', '@(random program|every kind*), mixed*'])
  test('conformance-plugin-sim', outside,
       args: [compiler, conformance, '--device', 'sim', '--ranks', '2,3'],
       env: sim_env, depends: sim_depends, suite: 'long', timeout: 1800)
endif
if have_sim and have_nccl
  test('route-fallbacks', executable('fallbacks', 'fallbacks.c', dependencies: [support_dep, dl]),
       args: ['--device', 'sim'], env: sim_env, depends: sim_depends, suite: 'sim', timeout: 300)
  test('deterministic-nccl', deterministic, args: [conformance, '--device', 'sim'], env: sim_env,
       depends: sim_depends, suite: 'long', timeout: 1800)
endif
