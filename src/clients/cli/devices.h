/* The devices that a job's ranks see. */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

#include <stdio.h>

#include "clients/common/job.h"

/* Collective. Rank 0 prints them, once for all ranks that see the same. */
void devices_print(void);

void devices_print_uuid(FILE *file, const tutti_device_info *gpu);

#endif
