/* The process's list of addresses that ranks hold together. */
#include "core/memory/shared_va.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"

struct shared_va {
    uint64_t serial; /* from 1. An address would not do: a rank that fails may give it back. */
    void *base;
    size_t bytes;
    int holders;
    struct shared_va *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shared_va *list;
LOCK_ACROSS_FORK(lock)

static tutti_status create(struct device *device, size_t bytes, uint64_t *serial, char **base) {
    static uint64_t last_serial;
    struct shared_va *range = malloc(sizeof *range);
    if (!range)
        return error_from_errno("allocate shared memory's state");
    void *reserved;
    tutti_status status = device->ops->reserve(device, bytes, &reserved);
    if (status != TUTTI_OK) {
        free(range);
        return status;
    }
    pthread_mutex_lock(&lock);
    *serial = ++last_serial;
    *range = (struct shared_va){*serial, reserved, bytes, 1, list};
    list = range;
    pthread_mutex_unlock(&lock);
    *base = reserved;
    return TUTTI_OK;
}

static tutti_status join(uint64_t serial, char **base) {
    pthread_mutex_lock(&lock);
    struct shared_va *range = list;
    while (range && range->serial != serial)
        range = range->next;
    if (range) {
        range->holders++;
        *base = range->base;
    }
    pthread_mutex_unlock(&lock);
    return range ? TUTTI_OK : FAIL(TUTTI_ERR_PEER_LOST, "rank 0 gave up its shared memory");
}

tutti_status shared_va_reserve(struct oob *oob, struct device *device, size_t bytes, char **base) {
    tutti_status status;
    uint64_t serial = 0;
    TRY(oob_node_vote(oob, oob->local_rank == 0 ? create(device, bytes, &serial, base) : TUTTI_OK));
    TRY(oob_broadcast(oob, OOB_NODE, 0, &serial, sizeof serial));
    TRY(oob_node_vote(oob, oob->local_rank == 0 ? TUTTI_OK : join(serial, base)));
done:
    return status;
}

/* ThreadSanitizer takes a mapping for a write, and cannot follow the vote. It can follow the
   lock. */
tutti_status shared_va_vote(struct oob *oob, tutti_status mine) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    tutti_status status = oob_node_vote(oob, mine);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return status;
}

void shared_va_release(struct device *device, char *base) {
    pthread_mutex_lock(&lock);
    struct shared_va **link = &list;
    while ((*link)->base != base)
        link = &(*link)->next;
    struct shared_va *range = *link;
    bool is_last = --range->holders == 0;
    if (is_last)
        *link = range->next;
    pthread_mutex_unlock(&lock);
    if (is_last) {
        device->ops->unreserve(device, base, range->bytes);
        free(range);
    }
}
