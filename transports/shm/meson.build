transports += 'shm_transport'
library_sources += files('collective.c', 'copy.c', 'cores.c', 'pipes.c', 'shm.c', 'wait.c')
