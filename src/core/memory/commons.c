/* The process's list of addresses that ranks hold together. */
#include "core/memory/commons.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/fork.h"

struct commons {
    uint64_t serial; /* from 1. An address would not do: a rank that fails may give it back. */
    void *base;
    size_t bytes;
    int holders;
    struct commons *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct commons *list;
LOCK_ACROSS_FORK(lock)

static tutti_status found(struct device *device, size_t bytes, uint64_t *serial, char **base) {
    static uint64_t last_serial;
    struct commons *commons = malloc(sizeof *commons);
    if (!commons)
        return error_from_errno("allocate shared memory's state");
    void *reserved;
    tutti_status status = device->ops->reserve(device, bytes, &reserved);
    if (status != TUTTI_OK) {
        free(commons);
        return status;
    }
    pthread_mutex_lock(&lock);
    *serial = ++last_serial;
    *commons = (struct commons){*serial, reserved, bytes, 1, list};
    list = commons;
    pthread_mutex_unlock(&lock);
    *base = reserved;
    return TUTTI_OK;
}

static tutti_status join(uint64_t serial, char **base) {
    pthread_mutex_lock(&lock);
    struct commons *commons = list;
    while (commons && commons->serial != serial)
        commons = commons->next;
    if (commons) {
        commons->holders++;
        *base = commons->base;
    }
    pthread_mutex_unlock(&lock);
    return commons ? TUTTI_OK : FAIL(TUTTI_ERR_PEER_LOST, "rank 0 gave up its shared memory");
}

tutti_status commons_reserve(struct hub *hub, struct device *device, size_t bytes, char **base) {
    tutti_status status;
    uint64_t mine = 0, serials[TUTTI_MAX_NODE_RANKS];
    TRY(hub_vote(hub, hub->rank == 0 ? found(device, bytes, &mine, base) : TUTTI_OK));
    TRY(hub_allgather(hub, &mine, serials, sizeof mine));
    TRY(hub_vote(hub, hub->rank == 0 ? TUTTI_OK : join(serials[0], base)));
done:
    return status;
}

void commons_leave(struct device *device, char *base) {
    pthread_mutex_lock(&lock);
    struct commons **link = &list;
    while ((*link)->base != base)
        link = &(*link)->next;
    struct commons *commons = *link;
    bool is_last = --commons->holders == 0;
    if (is_last)
        *link = commons->next;
    pthread_mutex_unlock(&lock);
    if (is_last) {
        device->ops->unreserve(device, base, commons->bytes);
        free(commons);
    }
}
