faults = executable('faults', 'main.c', 'lateness.c', 'mismatches.c',
                    have_cuda ? 'streams.c' : [],
                    c_args: have_cuda ? '-DHAVE_CUDA' : [], dependencies: support_dep)

# name: [suite, the rig's options, environment, options]. The trials mostly wait for timeouts, so the
# default suites have only the light ones.
on_sim = ['--device', 'sim']
fault_runs = {
  'shm': ['host', [], {}, []],
  'plugin-nodes': ['host', ['2+2'], nodes_env, ['--any-rounding']],
}
if have_sim
  fault_runs += {
    'cuda-ipc': ['sim', [], sim_env, on_sim],
    'no-mps': ['sim', [], sim_env + {'CUSIM_DEVICES': '1', 'CUSIM_MPS': '0'}, on_sim],
  }
  if have_nccl
    fault_runs += {'nccl-nodes': ['sim', ['--round-robin', '2+2'], sim_env, on_sim + '--nccl']}
  endif
endif
foreach name, run : fault_runs
  program = run[1] == [] ? faults : rig
  arguments = [run[1] == [] ? [] : [run[1], faults], run[3]]
  common = {'env': run[2], 'depends': [nodes_plugin, have_sim ? sim_depends : []], 'timeout': 600}
  test('faults-' + name, program, args: [arguments, '--light'], suite: run[0], kwargs: common)
  test('faults-@0@-long'.format(name), program, args: arguments, suite: 'long', kwargs: common)
endforeach
