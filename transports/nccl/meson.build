public_transports += 'nccl_transport'
library_sources += files('keeper.c', 'library.c', 'nccl.c', 'start.c',
                         'rebind.c', 'search.c', 'stragglers.c', 'submit.c')
