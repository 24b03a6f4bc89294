# A second double of NCCL, whose calls of its own names another library can capture.
wheel_nccl = shared_library('nccl', 'profiled.c', 'self_calls.c', '../../sim/nccl/calls.c', soversion: '2',
                            c_args: '-DVERSION=23203',
                            kwargs: double_options + {'link_args': '-Wl,-z,relro'})
