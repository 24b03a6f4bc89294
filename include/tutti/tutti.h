/* Tutti's whole API, except the MPI entry point in <tutti/mpi.h>. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

#include <tutti/bootstrap.h>
#include <tutti/buffer.h>
#include <tutti/collectives.h>
#include <tutti/comm.h>
#include <tutti/device.h>
#include <tutti/experts.h>
#include <tutti/failure.h>
#include <tutti/group.h>
#include <tutti/memory.h>
#include <tutti/mixed.h>
#include <tutti/multicast.h>
#include <tutti/norm.h>
#include <tutti/observe.h>
#include <tutti/op.h>
#include <tutti/registration.h>
#include <tutti/request.h>
#include <tutti/status.h>
#include <tutti/types.h>
#include <tutti/version.h>
#include <tutti/workspace.h>

#endif
