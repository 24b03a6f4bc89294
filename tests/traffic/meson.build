link_traffic = executable('link-traffic', 'main.c', 'machines.c', dependencies: [support_dep, dl])
test('link-traffic', link_traffic, args: ['--device', 'sim'], env: sim_env, depends: sim_depends,
     suite: 'sim', timeout: 600)
test('link-traffic-long', link_traffic, args: ['--device', 'sim', '--long'], env: sim_env,
     depends: sim_depends, suite: 'long', timeout: 900)
