# Every test here runs in the cluster, and is skipped where that cannot be built.
cluster = find_program('cluster')
sanitized = get_option('b_sanitize') not in ['none', '']
twelve_nodes = '1+1+1+1+1+1+1+1+1+1+1+1'

# These tests move their bytes through the example plug-in, whose sockets lie in /tmp.
socket_transport = files('../../docs/examples/socket_transport.c')
nodes_plugin = shared_module('socket', socket_transport, include_directories: public_include)
# Each block of a simulated GPU costs 512 fibers.
small_gpus_env = have_sim ? sim_env + {'CUSIM_SMS': '2'} : {}
nodes_env = {'TUTTI_PLUGINS': nodes_plugin.full_path()}
nodes = executable('nodes', 'bootstrap.c', dependencies: support_dep)
test('nodes', cluster, args: [twelve_nodes, nodes, sanitized ? '--light' : []], env: nodes_env,
     depends: nodes_plugin, suite: 'host', timeout: 900)

scale = executable('scale', 'scale.c', dependencies: support_dep)
many_ranks = executable('many-ranks', 'many_ranks.c', socket_transport, dependencies: support_dep)
rounds = executable('rounds', 'rounds.c', dependencies: support_dep)
sixteen_nodes = twelve_nodes + '+1+1+1+1'
if not sanitized
  test('nodes-rounds', cluster, args: [twelve_nodes, rounds], suite: 'host', timeout: 600)
  test('nodes-rounds-long', cluster, suite: 'long', timeout: 1800, is_parallel: false,
       args: ['+'.join([sixteen_nodes, sixteen_nodes, sixteen_nodes, sixteen_nodes]), rounds])
  test('nodes-many-ranks', cluster, args: ['1+1+1', many_ranks], suite: 'host', timeout: 600)
  test('nodes-scale', cluster, args: [sixteen_nodes, scale], suite: 'host', timeout: 600)
  if have_sim
    test('nodes-sim', cluster, args: [twelve_nodes, nodes, '--device', 'sim', '--light'],
         env: sim_env + nodes_env, depends: [sim_depends, nodes_plugin], suite: 'sim', timeout: 900)
  endif
endif

# The conformance suite as MPI ranks: host memory goes through MPI, and simulated GPUs through the
# double of NCCL. Most tests have a size of their own, so the default suites run those on one
# layout, and on the others the tests that have exactly its ranks. The long suite has all on each.
# name: [the cluster's options, ranks, the tests of the default suites]
layouts = {
  '2+2': [['--round-robin', '2+2'], '4', '*'],
  '3+1': [['3+1'], '4', '!(*10,000 calls), 4 ranks'],
  '2+2+2': [['2+2+2'], '6', '*, 6 ranks'],
}
if sanitized
  layouts = {'2+2': [['--round-robin', '2+2'], '4', '*split*']}
endif
foreach memory, memory_options : {'host': ['--any-rounding'], 'sim': ['--device', 'sim', '--nccl']}
  on_sim = memory == 'sim'
  if not mpi.found() or (on_sim and not (have_sim and have_nccl))
    test('nodes-conformance-' + memory, find_program('sh'), suite: memory, verbose: true,
         args: ['-c', 'echo "skipped, since the build has no $0"; exit 77',
                mpi.found() ? 'simulated GPUs or nccl.h' : 'MPI'])
  elif not (on_sim and sanitized)
    foreach name, layout : layouts
      run = [layout[0], conformance_mpi, memory_options, '--ranks', layout[1]]
      common = {'env': on_sim ? sim_env : {}, 'depends': on_sim ? sim_depends : [], 'timeout': 1800}
      test('nodes-@0@-@1@'.format(memory, name), cluster, suite: memory,
           kwargs: common + {'env': on_sim ? small_gpus_env : {}},
           args: [run, '--calls', on_sim ? '16' : '40', '--only', layout[2],
                  on_sim and name != '2+2' ? ['--light'] : []])
      test('nodes-@0@-@1@-long'.format(memory, name), cluster, suite: 'long', kwargs: common,
           args: run, is_parallel: false)
    endforeach
    # Buffers and tracked streams, with two ranks on one node and the third alone.
    run = ['2+1', buffers_mpi, memory_options, '--ranks', '3', '--only']
    if not (on_sim or sanitized)
      test('nodes-buffers', cluster, args: [run, 'every collective, in processes*'], suite: memory,
           kwargs: common)
    endif
    test('nodes-buffers-@0@-long'.format(memory), cluster, args: [run, '*, in processes*'],
         suite: 'long', kwargs: common, is_parallel: false)
    test('nodes-streams-@0@-long'.format(memory), cluster, suite: 'long', kwargs: common,
         args: ['2+2', device_mpi, memory_options, '--ranks', '4', '--only', 'random*'],
         is_parallel: false)
  endif
endforeach
