/* One implementation of the collectives. Tutti and its peers all run behind this interface, so they
   share one timing loop and one check. */
#ifndef PERF_BACKEND_H
#define PERF_BACKEND_H

#include "collectives.h"
#include "device.h"

/* Issues the call on the device's stream, or fails. */
typedef void backend_call(void *comm, const struct call *call);

struct backend {
    const char *name;
    char version[128];
    char setting[32]; /* what tells it from other backends of its name; may be empty */
    void *comm;
    backend_call *issue[COLLECTIVE_COUNT];

    /* These may be NULL. */
    const char *(*lacks)(const struct call *call); /* what it misses for the call, or NULL */
    void (*confirm)(void *comm);                   /* fails if a finished call did */
    void (*abort)(void *comm);                     /* ends its kernels; from any thread */
    void (*close)(void *comm);
};

struct backend backend_open_tutti(tutti_comm *comm);
struct backend backend_open_mpi(void);
struct backend backend_open_nccl(int ctas /* 0: NCCL's choice */);

static inline void backend_wait(const struct backend *backend) {
    device.wait();
    if (backend->confirm)
        backend->confirm(backend->comm);
}

#endif
