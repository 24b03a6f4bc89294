# The library is linked in, so that shortages.c can make its calls fail.
process_wraps = []
foreach name : ['malloc', 'calloc', 'realloc', 'reallocarray', 'mmap64', 'pthread_create']
  process_wraps += '-Wl,--wrap=' + name
endforeach
process = executable('process', 'main.c', 'context.c', 'forks.c', 'stdio_and_exit.c', 'shortages.c',
                     link_whole: internals, link_args: process_wraps, dependencies: support_dep)

test('process', process, suite: 'host', timeout: 600)
test('process-imports', find_program('imports'), args: libtutti, suite: 'host')
test('process-nodes', cluster, args: ['2+2', process, '--light'], env: nodes_env, depends: nodes_plugin,
     suite: 'host', timeout: 600)
test('process-nodes-long', cluster, args: ['2+2', process, '--long', '--only', 'shortages*'],
     suite: 'long', timeout: 600)
if have_sim
  test('process-sim', process, args: ['--device', 'sim'], env: sim_env, depends: sim_depends,
       suite: 'sim')
endif
