transports += 'multicast_transport'
library_sources += files('coll.c', 'multicast.c', 'self_test.c', 'mapping.c')

multicast_fatbin = custom_target('multicast.fatbin',
                                 input: 'kernels.cu',
                                 output: 'multicast.fatbin',
                                 depfile: 'multicast.fatbin.d',
                                 command: compile_fatbin)
library_sources += custom_target('multicast_fatbin.c',
                                 input: multicast_fatbin,
                                 output: 'multicast_fatbin.c',
                                 command: [embed_fatbin, 'multicast_fatbin', '@INPUT@'],
                                 capture: true)
