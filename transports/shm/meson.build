transports += 'shm_transport'
library_sources += files('collective.c', 'copy.c', 'cores.c', 'zcopy.c', 'pipes.c', 'quota.c',
                         'shm.c', 'norm.c', 'pair_buffers.c', 'wait.c')
