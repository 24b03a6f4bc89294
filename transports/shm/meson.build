transports += 'shm_transport'
library_sources += files('copy.c', 'cores.c', 'move.c', 'reduce.c', 'shm.c', 'step.c')
