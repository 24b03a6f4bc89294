install_headers('tutti/bootstrap.h', 'tutti/collectives.h', 'tutti/comm.h', 'tutti/export.h',
                'tutti/group.h', 'tutti/device.h', 'tutti/memory.h', 'tutti/multicast.h', 'tutti/op.h',
                'tutti/observe.h', 'tutti/failure.h', 'tutti/status.h', 'tutti/transport.h',
                'tutti/tutti.h', 'tutti/types.h', 'tutti/version.h',
                'tutti/buffer.h', 'tutti/registration.h', 'tutti/request.h', 'tutti/workspace.h',
                'tutti/norm.h', 'tutti/mixed.h', 'tutti/experts.h', subdir: 'tutti')
if mpi.found()
  install_headers('tutti/mpi.h', subdir: 'tutti')
endif
