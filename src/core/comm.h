/* The communicator. */
#ifndef CORE_COMM_H
#define CORE_COMM_H

#include "control/monitor.h"
#include "core/route.h"

struct member {
    int pid;
    bool on_gpu;
    char device[DEVICE_NAME_SIZE];
};

struct tutti_comm {
    int rank, size;
    struct device *device;
    struct watch *watch;
    struct routes routes;
    struct monitor monitor;
    struct settings settings;
    struct member members[];
};

/* What one rank brings to creation. */
struct comm_request {
    struct job_id id;
    int rank, size, device;
    struct settings settings;
    /* A refusal of this rank's own, for the peers to hear of. */
    tutti_status verdict;
    char reason[ERROR_TEXT_SIZE];
};

tutti_status comm_create(const struct comm_request *request, tutti_comm **comm);
void comm_destroy(tutti_comm *comm);

/* `send_bytes` and `recv_bytes` are what this rank reads and writes. */
tutti_status comm_submit(tutti_comm *comm, struct call *call, size_t send_bytes, size_t recv_bytes);

tutti_status comm_wait(tutti_comm *comm);

#endif
