shrink_sources = files('main.c', 'grows.c', 'losses.c', 'nodes.c', 'one_node.c', 'splits.c',
                       'warnings.c')
shrink = executable('shrink', shrink_sources, dependencies: support_dep)
test('shrink', shrink, suite: 'host', timeout: 600)
test('shrink-nodes', cluster, args: [twelve_nodes, shrink, sanitized ? '--light' : []], env: nodes_env,
     depends: nodes_plugin, suite: 'host', timeout: 600)
if have_sim
  test('shrink-sim', shrink, args: ['--device', 'sim', '--light'], env: sim_env,
       depends: sim_depends, suite: 'sim', timeout: 600)
endif
if have_sim and have_nccl and not sanitized
  test('shrink-nccl', cluster, args: [twelve_nodes, shrink, '--device', 'sim', '--nccl', '--light'],
       env: sim_env, depends: sim_depends, suite: 'sim', timeout: 600)
endif
if mpi.found()
  test('shrink-mpi', cluster, suite: 'host', timeout: 600,
       args: ['--round-robin', '2+2',
              executable('shrink-mpi', shrink_sources, dependencies: mpi_launcher_dep), '--light'])
endif
