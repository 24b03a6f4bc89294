/* Asking about devices, and opening them. */
#include <pthread.h>
#include <string.h>

#include "device/suite.h"
#include "support/footprint.h"

static void describes_itself(struct rank *rank) {
    tutti_device_info info = TUTTI_DEVICE_INFO_INIT;
    tutti_device *device;
    size_t free_bytes = 0, total_bytes = 0;
    CHECK(tutti_device_is_available(rank->device));
    CHECK_OK(tutti_device_query(rank->device, &info));
    CHECK(info.name[0] && (info.compute_major > 0) == (rank->device != TUTTI_HOST));
    CHECK_OK(tutti_device_open(rank->device, &device));
    CHECK(tutti_device_ordinal(device) == rank->device);
    CHECK_OK(tutti_device_memory(device, &free_bytes, NULL));
    CHECK_OK(tutti_device_memory(device, NULL, &total_bytes));
    CHECK(free_bytes > 0 && free_bytes <= total_bytes && total_bytes == info.total_bytes);
    CHECK((tutti_device_stream(device) == NULL) == (rank->device == TUTTI_HOST));
    CHECK((tutti_device_stream(device) == tutti_device_upload_stream(device)) ==
          (rank->device == TUTTI_HOST));
    CHECK_OK(tutti_stream_synchronize(device, tutti_device_upload_stream(device)));
    tutti_device_close(device);
}

static void other_sizes_of_info(struct rank *rank) {
    struct {
        tutti_device_info info;
        char later_field[8];
    } newer = {.info.size = sizeof newer, .later_field = "kept"};
    CHECK_OK(tutti_device_query(rank->device, &newer.info));
    CHECK(newer.info.size == sizeof newer && strcmp(newer.later_field, "kept") == 0);
    CHECK_STATUS(tutti_device_query(rank->device, &(tutti_device_info){0}), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("TUTTI_DEVICE_INFO_INIT");
}

static void check_missing(int ordinal, tutti_status status) {
    tutti_device_info info = TUTTI_DEVICE_INFO_INIT;
    tutti_device *device = (tutti_device *)&info;
    CHECK(!tutti_device_is_available(ordinal));
    CHECK_STATUS(tutti_device_query(ordinal, &info), status);
    CHECK_STATUS(tutti_device_open(ordinal, &device), status);
    CHECK(!device);
}

static void missing_devices(struct rank *rank) {
    int count = -1;
    const tutti_status status = tutti_device_count(&count);
    CHECK(count >= 0 && count > rank->device);
    CHECK_STATUS(status, count > 0 ? TUTTI_OK : TUTTI_ERR_NO_DEVICE);
    check_missing(count, TUTTI_ERR_NO_DEVICE);
    check_missing(TUTTI_ANY_GPU, TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_device_count(NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_device_query(rank->device, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_device_open(rank->device, NULL), TUTTI_ERR_ARGUMENT);
}

static void no_gpu_is_visible(struct rank *rank) {
    int count = -1;
    CHECK_STATUS(tutti_device_count(&count), TUTTI_ERR_NO_DEVICE);
    CHECK(count == 0);
    check_missing(0, TUTTI_ERR_NO_DEVICE);
}

static void check_refused(tutti_device *device) {
    tutti_stream stream;
    tutti_event *event;
    tutti_memory *memory;
    void *cublas;
    CHECK_STATUS(tutti_device_synchronize(device), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_device_memory(device, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_device_cublas(device, &cublas), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stream_create(device, &stream), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_stream_query(device, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_event_create(device, &event), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_memory_allocate(device, 1, &memory), TUTTI_ERR_ARGUMENT);
    CHECK(!stream && !event && !memory && !cublas && !tutti_device_stream(device));
    tutti_device_close(device);
}

static void outlives_its_close(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *memory = filled_memory(&fixture, 100, 7);
    fixture_close(&fixture);
    tutti_device_close(fixture.device);
    CHECK(tutti_memory_device(memory) == fixture.device);
    CHECK_OK(tutti_device_synchronize(fixture.device));
    CHECK_BYTES(memory, 0, 100, 7);
    CHECK_OK(tutti_memory_free(memory));
    check_refused(fixture.device);
    check_refused(NULL);
    check_refused((tutti_device *)rank);
}

static tutti_device *use_once(int ordinal, int value) {
    const struct fixture fixture = fixture_open(ordinal);
    tutti_memory *from = filled_pinned(&fixture, 64, value), *to;
    CHECK_OK(tutti_memory_allocate_async(fixture.device, 64, fixture.streams[0], &to));
    CHECK_OK(tutti_memory_copy(to, 0, from, 0, 64, fixture.streams[1]));
    CHECK_BYTES(to, 0, 64, value);
    CHECK_OK(tutti_memory_free_async(to, tutti_device_stream(fixture.device)));
    CHECK_OK(tutti_memory_free(from));
    fixture_close(&fixture);
    return fixture.device;
}

static void *use_repeatedly(void *rank) {
    tutti_device *device = NULL;
    for (int i = 0; i < 10; i++)
        device = use_once(((struct rank *)rank)->device, i);
    return device;
}

static void threads_share_it(struct rank *rank) {
    pthread_t threads[4];
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, use_repeatedly, rank) == 0);
    void *own = use_repeatedly(rank), *theirs;
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_join(threads[i], &theirs) == 0 && theirs == own);
}

static void leaves_nothing(struct rank *rank) {
    const int cycles = options.platform == PLATFORM_HOST ? 500 : 100;
    use_repeatedly(rank);
    const struct footprint before = footprint_now();
    for (int i = 0; i < cycles; i++)
        use_once(rank->device, i % 256);
    footprint_check_flat(before, cycles);
}

const struct test device_tests[] = {
    {"a device describes itself", describes_itself, 1, .flags = NO_COMM},
    {"other sizes of tutti_device_info", other_sizes_of_info, 1, .flags = NO_COMM},
    {"missing devices", missing_devices, 1, .flags = NO_COMM},
    {"no GPU is visible", no_gpu_is_visible, 1, HOST_ONLY | NO_COMM | OWN_PROCESSES,
     .settings = "CUDA_VISIBLE_DEVICES=-1"},
    {"a device outlives its close", outlives_its_close, 1, .flags = NO_COMM | OWN_PROCESSES},
    {"threads share a device", threads_share_it, 1, .flags = NO_COMM},
    {"open and close cycles", leaves_nothing, 1, .flags = NO_COMM | OWN_PROCESSES},
    {0},
};
