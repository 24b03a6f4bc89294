conformance = executable(
    'conformance', 'main.c', 'arithmetic.c', 'groups.c', 'machine.c', 'mixture.c', 'norm.c',
    'norm_case.c', 'mixed.c', 'mixed_case.c', 'programs.c', 'sizes.c', 'splits.c', 'transfers.c',
    'experts.c', have_cuda ? ['chain.c', 'graphs.c', 'memory.c', 'streams.c'] : [],
    c_args: have_cuda ? '-DHAVE_CUDA' : [],
    include_directories: source_include, dependencies: support_dep)
if mpi.found()
  conformance_mpi = executable('conformance-mpi', dependencies: mpi_launcher_dep,
                               objects: conformance.extract_all_objects(recursive: false))
endif

test('conformance', conformance, args: ['--ranks', '1,2,3,4,5,8'], suite: 'host', timeout: 900)
test('conformance-long', conformance, args: ['--ranks', '2,7,16', '--calls', '5000', '--long'],
     suite: 'long', is_parallel: false, timeout: 3600)

if have_sim
  # Sanitizers slow the simulation several times over.
  sanitized = get_option('b_sanitize') not in ['none', '']
  # Even small calls then go to the copy engines, and in several chunks.
  copy_engines_env = {'CUSIM_MACHINE': 'no-peers', 'TUTTI_COPY_ENGINE_LIMIT': '1K',
                      'TUTTI_CHUNK_SIZE': '16K'}
  # A call spreads over the whole GPU, and each block costs 512 fibers however few bytes it moves.
  # So the bulk of the tests run on small GPUs, where they also take more steps.
  # name: [the node, options]
  simulated_runs = {
    'own-gpus': [{'CUSIM_SMS': '3'}, ['--ranks', sanitized ? '3' : '1,2,3']],
    'eight-gpus': [{'CUSIM_SMS': '2'}, ['--ranks', '8', '--only', '*, 8 ranks']],
    'mps': [{'CUSIM_DEVICES': '1', 'CUSIM_MPS': '1'}, ['--ranks', '4']],
    'host-kernels': [{'CUSIM_SMS': '3', 'CUSIM_MACHINE': 'no-peers'}, ['--ranks', '3', '--light']],
    'host-no-mps': [{'CUSIM_DEVICES': '1', 'CUSIM_MPS': '0', 'NCCL_P2P_DISABLE': '1'},
                    ['--ranks', '3', '--only', '* mixed*']],
    'copy-engines': [copy_engines_env + {'CUSIM_SMS': '2'}, ['--ranks', '2,4', '--light']],
    'no-mps': [{'CUSIM_DEVICES': '1', 'CUSIM_MPS': '0'}, ['--ranks', '2,3', '--light']],
  }
  foreach name, run : simulated_runs
    test('conformance-' + name, conformance, args: ['--device', 'sim', '--calls', '40', run[1]],
         env: sim_env + run[0], depends: sim_depends, suite: 'sim', timeout: 900, priority: 1)
  endforeach
  test('conformance-sim-long', conformance,
       args: ['--device', 'sim', '--ranks', '2,4,5,8', '--calls', '1000', '--long'],
       env: sim_env, depends: sim_depends, suite: 'long', is_parallel: false, timeout: 3600)
endif
