/* Where each rank runs. */
#ifndef PERF_RANK_INFO_H
#define PERF_RANK_INFO_H

#include <limits.h>

#include "device.h"

struct rank_info {
    int pid;
    char host[HOST_NAME_MAX + 1];
    struct device_identity device;
};

/* One for each rank of all groups, as of the last rank_info_gather. */
extern _Thread_local struct rank_info *rank_infos;

/* All ranks call it together. */
void rank_info_gather(void);

/* The number of lower ranks on this rank's host. */
int rank_info_local_rank(void);

#endif
