transports += 'shm_transport'
library_sources += files('collective.c', 'copy.c', 'cores.c', 'direct.c', 'pipes.c', 'quota.c',
                         'shm.c', 'trays.c', 'wait.c')
