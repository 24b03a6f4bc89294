/* A GPU beside the caller's own use of the driver, beside the host, and beside another GPU. */
#include <string.h>

#include "device/suite.h"
#include "support/gpu_driver.h"

static void agrees_with_the_driver(struct rank *rank) {
    tutti_device_info info = TUTTI_DEVICE_INFO_INIT, first = TUTTI_DEVICE_INFO_INIT;
    int count, expected, major, minor;
    CHECK_OK(tutti_device_count(&count));
    GPU(cuDeviceGetCount(&expected));
    CHECK_OK(tutti_device_query(rank->device, &first));
    GPU(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.device));
    GPU(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.device));
    CHECK(count == expected && first.compute_major == major && first.compute_minor == minor);
    CHECK(memcmp(first.uuid, info.uuid, sizeof info.uuid) != 0);
    for (int other = 1; other < count; other++) {
        CHECK_OK(tutti_device_query(other, &info));
        CHECK(memcmp(first.uuid, info.uuid, sizeof info.uuid) != 0);
    }
}

static void keeps_the_context(struct rank *rank) {
    CUcontext current;
    GPU(cuCtxSetCurrent(NULL));
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *memory = filled_memory(&fixture, 2, 4);
    CHECK_OK(tutti_memory_copy(memory, 0, memory, 1, 1, rank->stream));
    CHECK_OK(tutti_memory_free(memory));
    GPU(cuCtxGetCurrent(&current));
    CHECK(!current);
    GPU(cuCtxSetCurrent(gpu.context));
    GPU(cuStreamSynchronize(fixture.streams[0]));
    fixture_close(&fixture);
}

static void out_of_memory(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *memory;
    size_t total;
    CHECK_OK(tutti_device_memory(fixture.device, NULL, &total));
    CHECK_STATUS(tutti_memory_allocate(fixture.device, 2 * total, &memory), TUTTI_ERR_NO_MEMORY);
    CHECK_STATUS(tutti_memory_allocate_async(fixture.device, 2 * total, NULL, &memory),
                 TUTTI_ERR_NO_MEMORY);
    CHECK(!memory);
    CHECK_OK(tutti_memory_free(filled_memory(&fixture, 1, 0)));
    fixture_close(&fixture);
}

static void streams_of_the_wrong_kind(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device), host = fixture_open(TUTTI_HOST);
    tutti_memory *on_gpu = filled_memory(&fixture, 8, 0), *on_host = filled_memory(&host, 8, 0);
    void *pointer = tutti_memory_pointer(on_gpu);
    CHECK_STATUS(
        tutti_allreduce(rank->comm, pointer, pointer, 1, TUTTI_U8, TUTTI_SUM, host.streams[0]),
        TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_send(rank->comm, rank, 1, TUTTI_U8, 0, host.streams[0]),
                 TUTTI_ERR_DEVICE_MISMATCH);
    CHECK_STATUS(tutti_stream_synchronize(fixture.device, host.streams[0]), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stream_synchronize(host.device, fixture.streams[0]), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stream_destroy(fixture.device, tutti_device_stream(fixture.device)),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_memory_copy(on_host, 0, on_gpu, 0, 8, host.streams[0]),
                 TUTTI_ERR_DEVICE_MISMATCH);
    CHECK_STATUS(tutti_memory_acquire(on_host, TUTTI_READ, fixture.streams[0]), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_memory_free(on_gpu));
    CHECK_OK(tutti_memory_free(on_host));
    fixture_close(&host);
    fixture_close(&fixture);
}

enum { BYTES = 4096 };

static void with_host_streams(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device), host = fixture_open(TUTTI_HOST);
    tutti_memory *on_gpu = filled_memory(&fixture, BYTES, 1),
                 *pinned = filled_pinned(&fixture, BYTES, 0);
    tutti_memory *on_host = filled_memory(&host, BYTES, 0), *twos = filled_memory(&host, BYTES, 2);
    struct gate gate;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_memory_copy(pinned, 0, on_gpu, 0, BYTES, fixture.streams[0]));
    CHECK_OK(tutti_memory_copy(on_host, 0, pinned, 0, BYTES, host.streams[0]));
    CHECK(is_held_up(host.device, host.streams[0]));
    GATE_OPEN(&gate);
    CHECK_BYTES(on_host, 0, BYTES, 1);

    gate_close(&gate, host.device, host.streams[0]);
    CHECK_OK(tutti_memory_copy(on_host, 0, twos, 0, BYTES, host.streams[0]));
    gate_open_soon(&gate);
    CHECK_OK(tutti_memory_copy(on_gpu, 0, on_host, 0, BYTES, fixture.streams[1]));
    CHECK_BYTES(on_gpu, 0, BYTES, 2);
    GATE_OPEN(&gate);
    tutti_memory *const all[] = {on_gpu, pinned, on_host, twos};
    for (size_t i = 0; i < LENGTH(all); i++)
        CHECK_OK(tutti_memory_free(all[i]));
    fixture_close(&host);
    fixture_close(&fixture);
}

static void between_gpus(struct rank *rank) {
    if (!tutti_device_is_available(1)) {
        worker_skip("it needs two GPUs");
        return;
    }
    const struct fixture near = fixture_open(0), far = fixture_open(1);
    tutti_memory *pinned = filled_pinned(&near, BYTES, 6), *here = filled_memory(&near, BYTES, 0);
    tutti_memory *there;
    struct gate gate;
    gate_close(&gate, far.device, far.streams[0]);
    CHECK_OK(tutti_memory_allocate_async(far.device, BYTES, far.streams[0], &there));
    CHECK_OK(tutti_memory_copy(there, 0, pinned, 0, BYTES, NULL));
    CHECK_OK(tutti_memory_copy(here, 0, there, 0, BYTES / 2, near.streams[0]));
    CHECK_OK(tutti_memory_copy(here, BYTES / 2, there, 0, BYTES / 2, far.streams[1]));
    CHECK_STATUS(tutti_memory_free_async(there, near.streams[0]), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_memory_free_async(there, far.streams[2]));
    CHECK(is_held_up(near.device, near.streams[0]));
    GATE_OPEN(&gate);
    CHECK_BYTES(here, 0, BYTES, 6);
    fixture_close(&far);
    CHECK_OK(tutti_memory_free(here));
    CHECK_OK(tutti_memory_free(pinned));
    fixture_close(&near);
}

const struct test gpu_tests[] = {
    {"queries agree with the driver", agrees_with_the_driver, 1, .flags = GPU_ONLY | NO_COMM},
    {"the caller's context stays", keeps_the_context, 1, .flags = GPU_ONLY | NO_COMM},
    {"a GPU runs out of memory", out_of_memory, 1, .flags = GPU_ONLY | NO_COMM},
    {"a GPU with host streams", with_host_streams, 1, .flags = GPU_ONLY | NO_COMM},
    {"copies between GPUs", between_gpus, 1, .flags = GPU_ONLY | NO_COMM},
    {"streams of the wrong kind", streams_of_the_wrong_kind, 1, .flags = GPU_ONLY},
    {"copies between GPUs without peer access", between_gpus, 1, SIM_ONLY | NO_COMM | OWN_PROCESSES,
     .settings = "CUSIM_PEERS=none"},
    {0},
};
