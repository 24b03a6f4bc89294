public_transports += 'nccl_transport'
library_sources += files('exit_wait.c', 'library.c', 'memory.c', 'nccl.c', 'start.c',
                         'rebind.c', 'search.c', 'submit.c', 'teardown.c')
