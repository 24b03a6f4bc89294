api = executable(
    'api', 'main.c', 'arguments.c', 'costs.c', 'creation.c',
    'groups.c', 'lifetime.c', 'multicast.c',
    'nonblocking.c', 'profiles.c', 'queries.c', 'requests.c', 'settings.c', 'wrappers.c',
    have_sim ? 'nodes.c' : [],
    c_args: have_sim ? '-DHAVE_SIM' : [],
    dependencies: support_dep)

test('api', api, suite: 'host', timeout: 900)
if have_sim
  test('api-sim', api, args: ['--device', 'sim'], env: sim_env, depends: sim_depends, suite: 'sim',
       timeout: 900)
endif
