transports += 'shm_transport'
library_sources += files('collective.c', 'copy.c', 'cores.c', 'groups.c', 'norm.c',
                         'pair_buffers.c', 'peer_memory.c', 'pieces.c', 'pipes.c', 'quota.c',
                         'shm.c',  'steps.c', 'wait.c', 'zcopy.c')
