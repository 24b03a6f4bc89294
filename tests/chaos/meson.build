chaos = executable('chaos', 'main.c', 'worker.c', 'script.c', 'steps.c', 'leaks.c',
                   dependencies: [support_dep, cc.find_library('rt', required: false)])
# Runs spend most of their time waiting for a timeout, so several go at once.
foreach suite, runs : {'host': ['24', '4', '4'], 'long': ['1000', '200', '100']}
  suffix = suite == 'long' ? '-long' : ''
  test('chaos' + suffix, chaos, args: ['--runs', runs[0], '--jobs', '8'], suite: suite, timeout: 1800)
  if suite == 'long' or not sanitized
    test('chaos-nodes' + suffix, cluster, args: ['2+2+1', chaos, '--runs', runs[2], '--jobs', '6'],
         env: nodes_env, depends: nodes_plugin, suite: suite, timeout: 1800)
  endif
  if have_sim
    test('chaos-sim' + suffix, chaos, args: ['--device', 'sim', '--runs', runs[1]], env: sim_env,
         depends: sim_depends, suite: suite == 'long' ? suite : 'sim', timeout: 1800)
  endif
endforeach
