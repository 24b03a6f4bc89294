/* The linker's --wrap puts these in place of transports/multicast/mapping.c. */
#include "loops.h"

#include <unistd.h>

#include "../../transports/multicast/multicast.h"

__typeof__(multicast_check_team) loop_check_team __asm__("__wrap_multicast_check_team");
__typeof__(multicast_mapping_open) loop_open __asm__("__wrap_multicast_mapping_open");
__typeof__(multicast_mapping_close) loop_close __asm__("__wrap_multicast_mapping_close");

tutti_status loop_check_team(struct oob *oob, struct device *device) {
    return TUTTI_OK;
}

static tutti_status write_table(const struct multicast_mapping *mapping, int ranks,
                                struct device *device, void **table) {
    tutti_status status;
    int descriptor;
    CUstream stream = cuda_device_of(device)->stream;
    struct loop_table contents = {mapping->start.first, mapping->start.stride, (uint64_t)ranks};
    TRY(device->ops->reserve(device, device->granularity, table));
    TRY(device->ops->create(device, *table, device->granularity, &descriptor));
    close(descriptor);
    TRY(CU(MemcpyAsync, (CUdeviceptr)*table, (CUdeviceptr)&contents, sizeof contents, stream));
    TRY(CU(StreamSynchronize, stream));
done:
    return status;
}

tutti_status loop_open(struct multicast_mapping *mapping, struct oob *oob, struct device *device,
                       int64_t max_objects) {
    void *table = NULL;
    tutti_status status = oob_node_vote(oob, write_table(mapping, oob->local_size, device, &table));
    mapping->object = table;
    mapping->start.multicast = (char *)((uintptr_t)table >> LOOP_GRANULE_BITS << LOOP_OFFSET_BITS);
    return status;
}

void loop_close(struct multicast_mapping *mapping, struct device *device) {
    if (!mapping->object)
        return;
    device->ops->detach(device, mapping->object, device->granularity);
    device->ops->unreserve(device, mapping->object, device->granularity);
    mapping->object = NULL;
}
