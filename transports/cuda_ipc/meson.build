transports += 'cuda_ipc_transport'
library_sources += files('arrival.c', 'batch.c', 'cuda_ipc.c', 'colocated.c', 'load.c', 'plan.c',
                         'submit.c', 'topology.c', 'time_slice.c')
library_sources += files('algorithms/one_shot_move.c', 'algorithms/one_shot_reduce.c',
                         'algorithms/pair_allreduce.c', 'algorithms/pipelined.c',
                         'algorithms/two_shot_allreduce.c')

cuda_ipc_fatbin = custom_target('cuda_ipc.fatbin',
                                input: 'kernels.cu',
                                output: 'cuda_ipc.fatbin',
                                depfile: 'cuda_ipc.fatbin.d',
                                command: compile_fatbin)
library_sources += custom_target('cuda_ipc_fatbin.c',
                                 input: cuda_ipc_fatbin,
                                 output: 'cuda_ipc_fatbin.c',
                                 command: [embed_fatbin, 'cuda_ipc_fatbin', '@INPUT@'],
                                 capture: true)
