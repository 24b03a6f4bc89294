crowded = executable('crowded', 'main.c', 'calls.c', 'failures.c', 'limits.c',
                     dependencies: support_dep)

# A sanitized process takes too much memory and time for so many.
if not sanitized
  on_nodes = {'env': nodes_env, 'depends': nodes_plugin, 'timeout': 900}
  test('crowded', crowded, args: ['--ranks', '130'], suite: 'host', timeout: 900)
  test('crowded-nodes', cluster, args: ['66+68', crowded, '--ranks', '134', '--light'],
       suite: 'host', kwargs: on_nodes)
  test('crowded-long', crowded, args: ['--ranks', '256', '--long'], suite: 'long',
       is_parallel: false, timeout: 3600)
  test('crowded-nodes-long', cluster, args: ['--round-robin', '128+128', crowded, '--ranks', '256'],
       suite: 'long', is_parallel: false, kwargs: on_nodes)
endif
