/* Binds the ranks' memory to one multicast object. */
#include <string.h>
#include <unistd.h>

#include "device/cuda/multicast.h"
#include "multicast.h"

/* A bind takes milliseconds. */
enum { LONGEST_DRIVER_CALL_MS = 30000 };

/* The switch has about 128 slots for the whole node, which other libraries and jobs need too. */
static _Atomic int64_t objects_on[TUTTI_MAX_NODE_RANKS];

static _Atomic int64_t *objects_of(const struct device *device) {
    return &objects_on[device->ordinal % TUTTI_MAX_NODE_RANKS];
}

static tutti_status identify_gpu(struct device *device, CUuuid *uuid) {
    tutti_status status = tutti_multicast_query(device->ordinal);
    return status == TUTTI_OK ? CU(DeviceGetUuid, uuid, cuda_device_of(device)->gpu->handle)
                              : status;
}

tutti_status window_check_team(struct hub *hub, struct device *device) {
    tutti_status status;
    CUuuid mine, all[TUTTI_MAX_NODE_RANKS];
    TRY(hub_vote(hub, identify_gpu(device, &mine)));
    TRY(hub_allgather(hub, &mine, all, sizeof mine));
    for (int rank = 1; rank < hub->size; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(&all[rank], &all[other], sizeof mine) == 0)
                return FAIL(TUTTI_ERR_UNSUPPORTED,
                            "ranks %d and %d share a GPU, and a GPU can join a multicast object "
                            "only once",
                            other, rank);
done:
    return status;
}

/* The peers wait in a vote meanwhile, and must hear the reason before they time out. */
static struct multicast_limit limit_of(const struct hub *hub) {
    int64_t half = (hub->timeout_ms + 1) / 2;
    return (struct multicast_limit){half < LONGEST_DRIVER_CALL_MS ? half : LONGEST_DRIVER_CALL_MS,
                                    hub->interrupt.check, hub->interrupt.context};
}

static tutti_status create(struct window *window, const struct hub *hub, int *descriptor) {
    struct multicast_limit limit = limit_of(hub);
    tutti_status status = multicast_create(hub->size, window->bytes, &limit, &window->object);
    return status == TUTTI_OK ? tutti_multicast_export(window->object, descriptor) : status;
}

static tutti_status join(struct window *window, const struct hub *hub, int ordinal,
                         int descriptor) {
    struct multicast_limit limit = limit_of(hub);
    tutti_status status = window->object ? TUTTI_OK
                                         : multicast_import(descriptor, hub->size, window->bytes,
                                                            &limit, &window->object);
    return status == TUTTI_OK ? tutti_multicast_add_device(window->object, ordinal) : status;
}

static tutti_status bind_and_map(struct window *window, const struct hub *hub, int ordinal) {
    tutti_status status;
    void *address;
    char *own = window->start.first + (size_t)hub->rank * window->start.stride;
    TRY(tutti_multicast_bind_address(window->object, 0, own, window->bytes));
    TRY(tutti_multicast_map(window->object, ordinal, &address));
    window->start.multicast = address;
done:
    return status;
}

tutti_status window_open(struct window *window, struct hub *hub, struct device *device,
                         int64_t most_objects) {
    tutti_status status = TUTTI_OK;
    int descriptor = -1;
    if (atomic_fetch_add(objects_of(device), 1) >= most_objects)
        status = FAIL(TUTTI_ERR_UNSUPPORTED,
                      "its GPU holds the %d objects that TUTTI_MULTICAST_OBJECTS allows",
                      (int)most_objects);
    else if (multicast_has_overdue_call())
        status =
            FAIL(TUTTI_ERR_UNSUPPORTED,
                 "the driver has not returned from an earlier multicast call, which timed out");
    else if (hub->rank == 0)
        status = create(window, hub, &descriptor);
    TRY(hub_vote(hub, status));
    TRY(hub_share(hub, 0, &descriptor));
    /* Binding and mapping would only time out if a rank had not joined. */
    TRY(hub_vote(hub, join(window, hub, device->ordinal, descriptor)));
    TRY(hub_vote(hub, bind_and_map(window, hub, device->ordinal)));
done:
    if (descriptor >= 0)
        close(descriptor);
    if (status != TUTTI_OK && !window->object)
        atomic_fetch_sub(objects_of(device), 1);
    if (status != TUTTI_OK)
        window_close(window, device);
    return status;
}

void window_close(struct window *window, struct device *device) {
    if (!window->object)
        return;
    /* Or a driver that hangs would cost the whole limit for each buffer. */
    if (multicast_has_overdue_call())
        window->object->limit.timeout_ms = 0;
    tutti_multicast_release(window->object);
    window->object = NULL;
    atomic_fetch_sub(objects_of(device), 1);
}
