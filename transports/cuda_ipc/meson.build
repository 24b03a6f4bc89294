transports += ['cuda_ipc_transport', 'cuda_host_transport']
library_sources += files('pinned.c', 'host/copy_engines.c', 'host/adder.c', 'host/adder_thread.c')
library_sources += files('arrival.c', 'batch.c', 'cuda_ipc.c', 'colocated.c', 'group_plan.c',
                         'load.c', 'plan.c', 'submit.c', 'topology.c', 'links.c', 'time_slice.c')
library_sources += files('algorithms/norm.c', 'algorithms/one_shot_move.c',
                         'algorithms/one_shot_reduce.c', 'algorithms/pair_allreduce.c',
                         'algorithms/pipelined.c', 'algorithms/two_shot_allreduce.c', 'routed.c')

foreach name, source : {'cuda_ipc': 'kernels.cu', 'cuda_ipc_norm': 'norm_kernels.cu',
                        'cuda_ipc_packet': 'packet_kernels.cu', 'cuda_host': 'host/kernels.cu',
                        'cuda_ipc_routed': 'routed_kernels.cu'}
  fatbin = custom_target(name + '.fatbin', input: source, output: name + '.fatbin',
                         depfile: name + '.fatbin.d', command: compile_fatbin)
  library_sources += custom_target(name + '_fatbin.c', input: fatbin, output: name + '_fatbin.c',
                                   command: [embed_fatbin, name + '_fatbin', '@INPUT@'],
                                   capture: true)
endforeach
