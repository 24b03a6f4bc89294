/* One implementation of the collectives. Tutti and its peers all run behind this interface, so they
   share one timing loop and one check. */
#ifndef PERF_BACKEND_H
#define PERF_BACKEND_H

#include "clients/common/fail.h"
#include "collectives.h"
#include "device.h"

/* The memory that a backend's calls read and write, of buffers_area_bytes each. */
struct areas {
    char *send, *recv;
};

struct backend {
    const char *name;
    char version[128];
    char setting[32];       /* what tells it from other backends of its name; may be empty */
    double startup_seconds; /* from its creation to its first result; 0: not measured */
    int nccl_version;       /* its code; 0 for the others */
    bool only_copies;       /* it only copies, so it has no result to check */
    struct areas areas;
    void *handles[2]; /* its buffers, or its registrations of the areas */
    bool is_staged;   /* it could not share the memory that it registered */
    void *comm;
    void (*issue)(void *comm, const struct call *call); /* on the device's stream; or fails */

    /* These may be NULL. */
    const char *(*lacks)(const struct call *call); /* what it misses for the call, or NULL */
    void (*adapt)(struct call *call);              /* to its own in-place form */
    void (*share)(struct backend *backend);        /* applies -R, and may bring areas of its own */
    void (*unshare)(const struct backend *backend);
    /* Around a loop whose calls take turns in `slots` places, `stride` bytes apart. */
    void *(*create_views)(const struct backend *backend, const struct call *first, int slots,
                          size_t stride);
    void (*destroy_views)(void *views);
    void (*begin_group)(void);
    void (*end_group)(void);
    int (*create_scaled_sum)(void *comm, void *scalar, tutti_type type);
    void (*destroy_scaled_sum)(void *comm, int handle);
    void (*check_status)(void *comm); /* fails if a finished call did */
    void (*abort)(void *comm);        /* ends its kernels; from any thread */
    void (*close)(void *comm);
};

struct backend backend_open_tutti(int max_blocks /* 0: Tutti's choice */);
/* Where MPI has two ways to make the case's call, `setting` names the one that was chosen. */
struct backend backend_open_mpi(bool second_way);
struct backend backend_open_copy(void);
void backend_load_nccl(void);
struct backend backend_open_nccl(int ctas /* 0: NCCL's choice */);

static inline void backend_wait(const struct backend *backend) {
    device.wait();
    if (backend->check_status)
        backend->check_status(backend->comm);
}

#endif
