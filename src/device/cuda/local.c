/* A rank's local work on a GPU. */
#include "device/local.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "device/cuda/device.h"
#include "device/cuda/launch.h"

extern const unsigned char local_fatbin[], routed_fatbin[];

struct side_stream {
    CUstream stream;
    enum side_role role;
    struct side_stream *next;
};

struct cuda_local {
    struct local base;
    struct device *device;
    unsigned max_blocks;
    CUfunction reduce, norm, convert, write, proxy, checks[CHECK_KERNELS];
    CUfunction summarise, plan, steps[VARIANT_COUNT];
    bool checks_start_early;
    struct side_stream *side_streams;
    tutti_stream staging_stream;
};

static struct cuda_local *local_of(struct local *base) {
    return (struct cuda_local *)base;
}

static void cuda_local_close(struct local *base) {
    struct cuda_local *local = local_of(base);
    struct device *device = local->device;
    for (struct side_stream *entry = local->side_streams, *next; entry; entry = next) {
        next = entry->next;
        cu.StreamDestroy(entry->stream);
        free(entry);
    }
    if (base->scratch) {
        device->ops->detach(device, base->scratch, base->scratch_bytes);
        device->ops->unreserve(device, base->scratch, base->scratch_bytes);
    }
    if (base->staging && !base->keep_memory)
        gpu_block_free(cuda_device_of(device)->gpu, base->staging);
    free(local);
}

static tutti_status launch(const struct cuda_local *local, CUfunction kernel, size_t blocks,
                           const void *args, CUstream stream) {
    struct launch_options options = {.blocks = (unsigned)blocks, .threads = LOCAL_THREADS};
    return cuda_launch(local->device, kernel, options, args, stream);
}

static tutti_status cuda_copy(struct local *local, void *to, const void *from, size_t bytes,
                              tutti_stream stream) {
    return CU(MemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}

static tutti_status cuda_write(struct local *local, void *to, const void *from, size_t bytes,
                               tutti_stream stream) {
    tutti_status status = TUTTI_OK;
    for (size_t done = 0; done < bytes && status == TUTTI_OK; done += WRITE_BYTES) {
        struct write_args args = {(char *)to + done, .bytes = min_size(bytes - done, WRITE_BYTES)};
        memcpy(args.data, (const char *)from + done, args.bytes);
        status = launch(local_of(local), local_of(local)->write, 1, &args, stream);
    }
    return status;
}

static tutti_status cuda_reduce(struct local *base, const struct reduce_args *args,
                                tutti_stream stream) {
    const size_t block_bytes = (size_t)LOCAL_THREADS * 16;
    struct cuda_local *local = local_of(base);
    return launch(local, local->reduce,
                  min_size(divide_up(args->bytes, block_bytes), local->max_blocks), args, stream);
}

static tutti_status cuda_norm(struct local *base, const struct norm_args *args,
                              tutti_stream stream) {
    struct cuda_local *local = local_of(base);
    return launch(local, local->norm, min_size(args->rows, local->max_blocks), args, stream);
}

/* A thread takes 16 elements, and waits for nobody. So the grid may be larger than the GPU. */
static tutti_status cuda_convert(struct local *base, const struct convert_args *args,
                                 tutti_stream stream) {
    struct cuda_local *local = local_of(base);
    size_t elements = divide_up(args->total, args->count) * round_up(args->count, INT8_BLOCK);
    return launch(local, local->convert,
                  min_size(divide_up(elements, (size_t)LOCAL_THREADS * 16), local->max_blocks),
                  args, stream);
}

static tutti_status cuda_routed(struct local *base, enum routed_work work,
                                const struct step_args *args, tutti_stream stream) {
    const struct cuda_local *local = local_of(base);
    const struct routed_args *call = &args->call;
    CUfunction kernel = work == ROUTED_PLAN ? local->plan : local->summarise;
    size_t blocks = work == ROUTED_PLAN ? 1 : divide_up(call->num_experts, COUNTED_EXPERTS) + 1;
    if (work == ROUTED_STEP) {
        kernel = local->steps[routed_variant_of(call)];
        blocks = divide_up((size_t)args->layout.slots * (size_t)call->ranks, ROUTED_THREADS / 32);
    }
    struct launch_options options = {.blocks = (unsigned)min_size(blocks, local->max_blocks),
                                     .threads = ROUTED_THREADS};
    struct step_args own = *args;
    own.call.faults = cuda_device_of(local->device)->faults;
    return cuda_launch(local->device, kernel, options, &own, stream);
}

/* Mapped memory, since freeing plain memory would wait for other communicators' kernels. */
static tutti_status cuda_add_scratch(struct local *base, size_t bytes) {
    struct device *device = local_of(base)->device;
    void *scratch;
    int descriptor;
    bytes = round_up(bytes, device->granularity);
    tutti_status status = device->ops->reserve(device, bytes, &scratch);
    if (status != TUTTI_OK)
        return status;
    status = device->ops->create(device, scratch, bytes, &descriptor);
    if (status != TUTTI_OK) {
        device->ops->unreserve(device, scratch, bytes);
        return status;
    }
    if (descriptor >= 0)
        close(descriptor);
    base->scratch = scratch;
    base->scratch_bytes = bytes;
    return TUTTI_OK;
}

static tutti_status cuda_check(struct local *base, enum check_kernel kernel, const void *args,
                               tutti_stream stream) {
    const struct cuda_local *local = local_of(base);
    struct launch_options options = {
        .blocks = 1, .threads = CHECK_THREADS, .starts_early = local->checks_start_early};
    return cuda_launch(local->device, local->checks[kernel], options, args, stream);
}

static tutti_status cuda_proxy(struct local *local, const struct proxy_args *args,
                               tutti_stream stream) {
    return launch(local_of(local), local_of(local)->proxy, 1, args, stream);
}

static tutti_status cuda_host_function(struct local *local, void (*function)(void *),
                                       void *argument, tutti_stream stream) {
    return CU(LaunchHostFunc, stream, function, argument);
}

static tutti_status add_side_stream(struct cuda_local *local, enum side_role role,
                                    tutti_stream *stream) {
    struct side_stream *entry = malloc(sizeof *entry);
    if (!entry)
        return error_from_errno("allocate a stream");
    *entry = (struct side_stream){NULL, role, local->side_streams};
    tutti_status status =
        cuda_stream_create_at(local->device, role >= SIDE_UPLOADS ? INT16_MIN : 0, &entry->stream);
    *stream = entry->stream;
    if (status == TUTTI_OK)
        local->side_streams = entry;
    else
        free(entry);
    return status;
}

/* A stream that has joined a capture stays in it until the capture ends. */
static tutti_status cuda_side_stream(struct local *local, enum side_role role, tutti_stream leader,
                                     tutti_stream *stream) {
    tutti_status status;
    struct capture wanted, joined;
    TRY(cuda_capture_of(leader, &wanted));
    for (const struct side_stream *entry = local_of(local)->side_streams; entry;
         entry = entry->next) {
        if (entry->role != role)
            continue;
        TRY(cuda_capture_of(entry->stream, &joined));
        *stream = entry->stream;
        if (!joined.active || (wanted.active && joined.id == wanted.id))
            return TUTTI_OK;
    }
    TRY(add_side_stream(local_of(local), role, stream));
done:
    return status;
}

static tutti_status cuda_transfer(struct local *local, void *to, const void *from, size_t bytes) {
    tutti_status status = TUTTI_OK;
    tutti_stream *stream = &local_of(local)->staging_stream;
    if (!*stream)
        TRY(add_side_stream(local_of(local), SIDE_STAGING, stream));
    TRY(cuda_copy(local, to, from, bytes, *stream));
    TRY(CU(StreamSynchronize, *stream));
done:
    return status;
}

static const struct local_ops cuda_ops = {
    .close = cuda_local_close,
    .copy = cuda_copy,
    .write = cuda_write,
    .reduce = cuda_reduce,
    .norm = cuda_norm,
    .convert = cuda_convert,
    .routed = cuda_routed,
    .add_scratch = cuda_add_scratch,
    .check = cuda_check,
    .proxy = cuda_proxy,
    .host_function = cuda_host_function,
    .side_stream = cuda_side_stream,
    .transfer = cuda_transfer,
};

static tutti_status load_kernels(struct cuda_local *local, bool all) {
    static const char *const checks[] = {[BEGIN_COLLECTIVE] = "check_begin_collective",
                                         [BEGIN_FUSION] = "check_begin_fusion",
                                         [END_COLLECTIVE] = "check_end_collective",
                                         [CHECK_FEW_TRANSFERS] = "check_few_transfers",
                                         [CHECK_MANY_TRANSFERS] = "check_many_transfers"};
    tutti_status status;
    CUmodule module;
    TRY(gpu_module(cuda_device_of(local->device)->gpu, routed_fatbin, &module));
    TRY(cuda_load_kernel(module, "routed_summarise", &local->summarise));
    TRY(cuda_load_kernel(module, "routed_plan", &local->plan));
#define VARIANT_NAME(name) "routed_" #name,
    static const char *const steps[] = {ROUTED_VARIANTS(VARIANT_NAME)};
    for (int variant = 0; variant < VARIANT_COUNT; variant++)
        TRY(cuda_load_kernel(module, steps[variant], &local->steps[variant]));
    TRY(gpu_module(cuda_device_of(local->device)->gpu, local_fatbin, &module));
    TRY(cuda_load_kernel(module, "local_convert", &local->convert));
    if (!all)
        return TUTTI_OK;
    TRY(cuda_load_kernel(module, "local_reduce", &local->reduce));
    TRY(cuda_load_kernel(module, "local_norm", &local->norm));
    TRY(cuda_load_kernel(module, "local_write", &local->write));
    TRY(cuda_load_kernel(module, "local_proxy", &local->proxy));
    for (int kernel = 0; kernel < CHECK_KERNELS; kernel++)
        TRY(cuda_load_kernel(module, checks[kernel], &local->checks[kernel]));
    TRY(cuda_may_start_early(local->checks[0], &local->checks_start_early));
done:
    return status;
}

static tutti_status make_staging(struct cuda_local *local) {
    void *staging;
    tutti_status status = gpu_block_alloc(cuda_device_of(local->device)->gpu, BLOCK_HOST_STAGING,
                                          (size_t)STAGING_SLOTS * STAGING_SLOT_BYTES, &staging);
    if (status != TUTTI_OK)
        return status;
    local->base.staging = staging;
    return add_side_stream(local, SIDE_STAGING, &local->staging_stream);
}

tutti_status cuda_local_open(struct device *device, const struct local_needs *needs,
                             struct local **opened) {
    tutti_status status = TUTTI_OK;
    struct cuda_local *local = malloc(sizeof *local);
    if (!local)
        return error_from_errno("allocate a route");
    *local = (struct cuda_local){
        .base.ops = &cuda_ops, .device = device, .max_blocks = needs->max_blocks};
    *opened = &local->base;
    TRY(load_kernels(local, needs->scratch_bytes > 0));
    if (needs->scratch_bytes > 0)
        TRY(cuda_add_scratch(&local->base, needs->scratch_bytes));
    if (needs->staging)
        TRY(make_staging(local));
done:
    return status;
}
