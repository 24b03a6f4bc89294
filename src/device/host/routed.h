/* The local work of routed calls, in host memory. Bad input gives TUTTI_ERR_ABORTED, with a fault
   on the abort page. */
#ifndef DEVICE_HOST_ROUTED_H
#define DEVICE_HOST_ROUTED_H

#include "device/local.h"

tutti_status host_routed_run(reduce_level level, enum routed_work work,
                             const struct step_args *args);

#endif
