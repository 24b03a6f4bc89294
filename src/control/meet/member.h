/* Who a rank is. */
#ifndef CONTROL_MEET_MEMBER_H
#define CONTROL_MEET_MEMBER_H

#include "device/device.h"

struct member {
    uint64_t ledger_key;
    uint64_t gpu; /* its device's identity */
    int pid;
    bool on_gpu;
    char device[DEVICE_NAME_SIZE];
    char host[64];
};

#endif
