/* What the double of libnccl offers to tests. Fetch these with dlsym. */
#ifndef SIM_NCCL_CONTROL_H
#define SIM_NCCL_CONTROL_H

#include <stdatomic.h>

enum nccl_fault {
    NCCL_WORKS,
    NCCL_INIT_FAILS,
    NCCL_INIT_HANGS,    /* until it is aborted */
    NCCL_CALL_FAILS,    /* a call returns ncclSystemError */
    NCCL_NETWORK_FAILS, /* a kernel hangs until it is aborted, with the error ncclRemoteError */
    NCCL_DESTROY_HANGS, /* while the fault lasts, as it does while a graph holds a call */
};

/* One for the process. */
struct nccl_control {
    /* For the test to set. */
    _Atomic enum nccl_fault fault;
    atomic_int version; /* if it is not 0, the one to report */
    /* For the test to read. */
    atomic_int made, destroyed, aborted; /* communicators */
    atomic_int max_ctas;                 /* of the last one; 0 if its config had none */
    atomic_int limited;                  /* communicators whose config had a maxCTAs */
    atomic_int uses_p2p; /* 1 or -1, by NCCL_P2P_DISABLE at the process's first communicator */
    atomic_int reductions, transfers;
    atomic_int launches;   /* one for each group on a communicator */
    atomic_int registered; /* registrations that have not been ended */
    char config[160];      /* the last communicator's other fields, where they are set */
};

extern struct nccl_control nccl_control;

#endif
