observe = executable('observe', 'main.c', 'job.c', 'log.c', 'status.c', 'trace.c',
                     have_cuda ? 'gpu.c' : [],
                     c_args: [have_cuda ? '-DHAVE_CUDA' : [], have_nvtx ? '-DHAVE_NVTX' : []],
                     dependencies: [support_dep, dl])
nvtx_tool = []
if have_nvtx
  nvtx_tool = shared_module('nvtx_tool', 'nvtx_tool.c', name_prefix: '', dependencies: cuda_headers)
endif

test('observe', observe, suite: 'host', timeout: 300)
test('observe-nodes', cluster, args: ['2+2', observe, '--only', 'job*', '--light'], env: nodes_env,
     depends: nodes_plugin, suite: 'host', timeout: 300)
test('observe-files', find_program('files'), args: [tutti_command, tutti_perf], suite: 'host',
     timeout: 300)
if have_sim
  test('observe-sim', observe, args: ['--device', 'sim'], env: sim_env,
       depends: [sim_depends, nvtx_tool], suite: 'sim', timeout: 300)
endif
if have_sim and have_nccl
  test('observe-nccl', cluster, args: ['2+2', observe, '--device', 'sim', '--nccl', '--only', 'job*'],
       env: sim_env, depends: sim_depends, suite: 'sim', timeout: 300)
endif
