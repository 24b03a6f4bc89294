/* Puts faults into words. */
#ifndef CONTROL_HEALTH_EXPLAIN_H
#define CONTROL_HEALTH_EXPLAIN_H

#include "control/health/node_health.h"
#include "device/device.h"

/* Who a rank is. */
struct member {
    uint64_t status_key;
    uint64_t gpu; /* its device's identity */
    int pid;
    bool on_gpu;
    char device[DEVICE_NAME_SIZE];
    char host[64];
};

/* Gives the fault's status, and makes its description this thread's last error. */
tutti_status explain_fault(const struct fault *fault, const struct peers *peers,
                           const struct member *members, int64_t timeout_ms);

/* Such as "rank 3 (process 77 on gpu12)", or without `members` "ranks 0-1,3". The ranks ascend. */
void explain_who(struct text *text, const struct member *members, const int *ranks, int count);

#endif
