/* Checks the caller's pointers before a kernel can fault on them. Nothing is kept from one launch
   to the next, since a freed address may come back as other memory. */
#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/device.h"

struct pointer_attributes {
    unsigned memory_type; /* 0 if the driver does not know the address */
    CUdeviceptr address;  /* for kernels of the current context; 0 if they have none */
    CUdeviceptr range_start;
    size_t range_bytes;
    unsigned is_plain; /* from cuMemAlloc */
};

static tutti_status query_pointer(const char *pointer, struct pointer_attributes *attributes) {
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    void *values[] = {&attributes->memory_type, &attributes->address, &attributes->range_start,
                      &attributes->range_bytes, &attributes->is_plain};
    *attributes = (struct pointer_attributes){0};
    return CU(PointerGetAttributes, COUNT_OF(names), names, values, (CUdeviceptr)pointer);
}

/* The kernel tries it for us, and answers with an error instead of a signal. */
static bool cpu_may_read(const void *pointer) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return true;
    bool faults = write(ends[1], pointer, 1) < 0 && errno == EFAULT;
    close(ends[0]);
    close(ends[1]);
    return !faults;
}

/* Memory allocated inside a capture has an address, but no pages until the graph runs. */
static bool may_be_graph_memory(void *pointer, CUstream stream) {
    struct capture capture;
    return cuda_capture_of(stream, &capture) == TUTTI_OK && capture.active &&
           !cpu_may_read(pointer);
}

/* The driver's range is the allocation for plain memory. For mapped memory it is the reserved
   addresses, which may be partly empty or run on into others, so ask about the last byte. */
static tutti_status check_length(const char *pointer, size_t bytes, const char *role,
                                 struct pointer_attributes attributes) {
    tutti_status status = TUTTI_OK;
    bool fits = (CUdeviceptr)pointer + bytes <= attributes.range_start + attributes.range_bytes;
    if (!attributes.is_plain) {
        TRY(query_pointer(pointer + bytes - 1, &attributes));
        fits = attributes.address && attributes.memory_type;
    }
    if (!fits)
        return FAIL(TUTTI_ERR_LENGTH,
                    "%s (%p) needs %zu bytes, but its allocation ends before that", role,
                    (const void *)pointer, bytes);
done:
    return status;
}

tutti_status cuda_resolve(struct device *device, void **pointer, size_t bytes, const char *role,
                          tutti_stream stream, struct known_memory *known) {
    tutti_status status;
    struct pointer_attributes attributes;
    if ((uintptr_t)*pointer >= known->start && (uintptr_t)*pointer + bytes <= known->end)
        return TUTTI_OK;
    TRY(query_pointer(*pointer, &attributes));
    if (attributes.address && attributes.memory_type) {
        TRY(check_length(*pointer, bytes, role, attributes));
        *pointer = (void *)attributes.address;
        if (attributes.is_plain)
            *known = (struct known_memory){attributes.range_start,
                                           attributes.range_start + attributes.range_bytes};
    } else if (may_be_graph_memory(*pointer, stream)) {
        return TUTTI_OK;
    } else if (attributes.memory_type) {
        return FAIL(TUTTI_ERR_DEVICE_MISMATCH, "%s (%p) is memory that %s has no access to", role,
                    *pointer, device->name);
    } else {
        return FAIL(TUTTI_ERR_DEVICE_MISMATCH,
                    "%s (%p) is pageable host memory or was freed, so %s cannot address it; use "
                    "GPU, managed or pinned memory, or a TUTTI_HOST communicator",
                    role, *pointer, device->name);
    }
done:
    return status;
}
