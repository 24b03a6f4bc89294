/* Binds the ranks' memory to one multicast object. */
#include <string.h>
#include <unistd.h>

#include "device/cuda/multicast.h"
#include "multicast.h"

/* A bind takes milliseconds. */
enum { LONGEST_DRIVER_CALL_MS = 30000 };

/* The switch has about 128 slots for the whole node, which other libraries and jobs need too. */
static _Atomic int64_t objects_on[TUTTI_MAX_GPU_RANKS];

static _Atomic int64_t *objects_of(const struct device *device) {
    return &objects_on[device->ordinal % TUTTI_MAX_GPU_RANKS];
}

static tutti_status identify_gpu(struct device *device, CUuuid *uuid) {
    tutti_status status = tutti_multicast_query(device->ordinal);
    return status == TUTTI_OK ? CU(DeviceGetUuid, uuid, cuda_device_of(device)->gpu->handle)
                              : status;
}

tutti_status multicast_check_team(struct oob *oob, struct device *device) {
    tutti_status status;
    CUuuid mine, all[TUTTI_MAX_GPU_RANKS];
    TRY(oob_node_vote(oob, identify_gpu(device, &mine)));
    TRY(oob_node_allgather(oob, &mine, all, sizeof mine));
    for (int rank = 1; rank < oob->local_size; rank++)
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
static struct multicast_limit limit_of(struct oob *oob) {
    struct interrupt interrupt = oob_deadline(oob, 0).interrupt;
    int64_t half = (oob->timeout_ms + 1) / 2;
    return (struct multicast_limit){half < LONGEST_DRIVER_CALL_MS ? half : LONGEST_DRIVER_CALL_MS,
                                    interrupt.check, interrupt.context};
}

static tutti_status create(struct multicast_mapping *mapping, struct oob *oob, int *descriptor) {
    struct multicast_limit limit = limit_of(oob);
    tutti_status status =
        multicast_create(oob->local_size, mapping->bytes, &limit, &mapping->object);
    return status == TUTTI_OK ? tutti_multicast_export(mapping->object, descriptor) : status;
}

static tutti_status join(struct multicast_mapping *mapping, struct oob *oob, int ordinal,
                         int descriptor) {
    struct multicast_limit limit = limit_of(oob);
    tutti_status status = mapping->object
                              ? TUTTI_OK
                              : multicast_import(descriptor, oob->local_size, mapping->bytes,
                                                 &limit, &mapping->object);
    return status == TUTTI_OK ? tutti_multicast_add_device(mapping->object, ordinal) : status;
}

static tutti_status bind_and_map(struct multicast_mapping *mapping, struct oob *oob, int ordinal) {
    tutti_status status;
    void *address;
    char *own = mapping->start.first + (size_t)oob->local_rank * mapping->start.stride;
    TRY(tutti_multicast_bind_address(mapping->object, 0, own, mapping->bytes));
    TRY(tutti_multicast_map(mapping->object, ordinal, &address));
    mapping->start.multicast = address;
done:
    return status;
}

tutti_status multicast_mapping_open(struct multicast_mapping *mapping, struct oob *oob,
                                    struct device *device, int64_t max_objects) {
    tutti_status status = TUTTI_OK;
    int descriptor = -1;
    if (atomic_fetch_add(objects_of(device), 1) >= max_objects)
        status = FAIL(TUTTI_ERR_UNSUPPORTED,
                      "its GPU holds the %d objects that TUTTI_MULTICAST_OBJECTS allows",
                      (int)max_objects);
    else if (multicast_has_overdue_call())
        status =
            FAIL(TUTTI_ERR_UNSUPPORTED,
                 "the driver has not returned from an earlier multicast call, which timed out");
    else if (oob->local_rank == 0)
        status = create(mapping, oob, &descriptor);
    TRY(oob_node_vote(oob, status));
    TRY(oob_node_share_fd(oob, 0, &descriptor));
    /* Binding and mapping would only time out if a rank had not joined. */
    TRY(oob_node_vote(oob, join(mapping, oob, device->ordinal, descriptor)));
    TRY(oob_node_vote(oob, bind_and_map(mapping, oob, device->ordinal)));
done:
    if (descriptor >= 0)
        close(descriptor);
    if (status != TUTTI_OK && !mapping->object)
        atomic_fetch_sub(objects_of(device), 1);
    if (status != TUTTI_OK)
        multicast_mapping_close(mapping, device);
    return status;
}

void multicast_mapping_close(struct multicast_mapping *mapping, struct device *device) {
    if (!mapping->object)
        return;
    /* Or a driver that hangs would cost the whole limit for each buffer. */
    if (multicast_has_overdue_call())
        mapping->object->limit.timeout_ms = 0;
    tutti_multicast_release(mapping->object);
    mapping->object = NULL;
    atomic_fetch_sub(objects_of(device), 1);
}
