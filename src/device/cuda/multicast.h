/* The inside of a multicast object. */
#ifndef DEVICE_CUDA_MULTICAST_H
#define DEVICE_CUDA_MULTICAST_H

#include <pthread.h>
#include <stdatomic.h>

#include <tutti/multicast.h>

#include "device/cuda/driver.h"

struct multicast_binding {
    int device;
    CUdevice handle;
    size_t offset, bytes;
    struct multicast_binding *next;
};

/* The timeout of each of an object's driver calls, and a check that may end the wait sooner. */
struct multicast_limit {
    int64_t timeout_ms;
    tutti_status (*check)(void *context); /* may be NULL; a release does not ask it */
    void *context;
};

struct tutti_multicast {
    CUmemGenericAllocationHandle handle;
    size_t bytes, minimum, recommended;
    int devices;
    int descriptor; /* a copy of an import's, until the driver has read it; or else -1 */
    struct multicast_limit limit;
    atomic_bool is_overdue;   /* a call was abandoned */
    atomic_size_t references; /* a running call holds one */
    /* Mapping may block for long, and binds on other threads need not wait for it. */
    pthread_mutex_t mapping_lock, bindings_lock;
    CUdeviceptr address;
    struct multicast_binding *bindings;
};

/* As tutti_multicast_create and _import. With a NULL limit, TUTTI_TIMEOUT_MS is the limit. */
tutti_status multicast_create(int devices, size_t bytes, const struct multicast_limit *limit,
                              tutti_multicast **object);
tutti_status multicast_import(int descriptor, int devices, size_t bytes,
                              const struct multicast_limit *limit, tutti_multicast **object);

/* Driver calls that may block. `run` may outlive the caller, so it leaves its results in the
   object, whose last release undoes them. */
struct multicast_request {
    tutti_status (*run)(tutti_multicast *, const struct multicast_request *);
    const char *what; /* as in "bind memory to a multicast object" */
    int device;
    size_t offset, bytes;
    uint64_t memory; /* a handle, or 0 */
    size_t start;    /* the offset in that, or an address */
};

/* multicast_deadline.c. Both wait no longer than the object's limit. The second is for the request
   that frees the object. */
tutti_status multicast_run(tutti_multicast *object, struct multicast_request request);
void multicast_run_last(tutti_multicast *object, struct multicast_request request);
/* Whether a call of this process has been abandoned, and has not returned. */
bool multicast_has_overdue_call(void);

/* Refuses NULL. If multicast is unsupported, so that no object could have been made, it says
   that. */
tutti_status multicast_check_object(const tutti_multicast *object, const char *function);

/* As driver_check. `rule` is the likeliest that an invalid argument broke. */
tutti_status multicast_check_result(CUresult result, const char *function, const char *rule);

#define MULTICAST_CU(rule, name, ...) multicast_check_result(cu.name(__VA_ARGS__), "cu" #name, rule)

#endif
