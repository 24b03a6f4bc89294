/* The device's cuBLAS handle: of the installed cuBLAS on a real GPU, and of a double in simulation.
 */
#include <dlfcn.h>
#include <string.h>
#include <sys/resource.h>

#include "device/suite.h"

enum { COUNT = 1000, BYTES = COUNT * sizeof(float) };

/* From the copy that the library has opened. */
static void *find(const char *function) {
    static const char *const names[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so"};
    void *library = NULL;
    for (size_t i = 0; i < LENGTH(names) && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    CHECK(library && dlsym(library, function));
    return dlsym(library, function);
}

static void copy_with_cublas(const struct fixture *fixture, void *handle) {
    int (*copy)(void *, int, const void *, int, void *, int) = find("cublasScopy_v2");
    tutti_stream stream = tutti_device_stream(fixture->device);
    tutti_memory *pinned = filled_pinned(fixture, BYTES, 0x41);
    tutti_memory *from = filled_memory(fixture, BYTES, 0), *to = filled_memory(fixture, BYTES, 0);
    struct gate gate;
    gate_close(&gate, fixture->device, fixture->streams[0]);
    CHECK_OK(tutti_memory_copy(from, 0, pinned, 0, BYTES, fixture->streams[0]));
    gate_open_soon(&gate);
    CHECK_OK(tutti_memory_acquire(from, TUTTI_READ, stream));
    CHECK_OK(tutti_memory_acquire(to, TUTTI_WRITE, stream));
    CHECK(copy(handle, COUNT, tutti_memory_pointer(from), 1, tutti_memory_pointer(to), 1) == 0);
    CHECK_OK(tutti_memory_release(from, TUTTI_READ, stream));
    CHECK_OK(tutti_memory_release(to, TUTTI_WRITE, stream));
    CHECK_BYTES(to, 0, BYTES, 0x41);
    GATE_OPEN(&gate);
    CHECK_OK(tutti_memory_free(pinned));
    CHECK_OK(tutti_memory_free(from));
    CHECK_OK(tutti_memory_free(to));
}

static void check_handle(const struct fixture *fixture, void *handle) {
    int (*get_stream)(void *, tutti_stream *) = find("cublasGetStream_v2");
    void *again;
    tutti_stream bound = NULL;
    CHECK_OK(tutti_device_cublas(fixture->device, &again));
    CHECK(again == handle);
    CHECK(get_stream(handle, &bound) == 0 && bound == tutti_device_stream(fixture->device));
    copy_with_cublas(fixture, handle);
}

static void bound_to_the_stream(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    void *handle;
    const tutti_status status = tutti_device_cublas(fixture.device, &handle);
    if (status == TUTTI_ERR_UNSUPPORTED && options.platform == PLATFORM_CUDA) {
        worker_skip(tutti_last_error());
    } else {
        CHECK_OK(status);
        check_handle(&fixture, handle);
    }
    fixture_close(&fixture);
}

static void fails_once(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    void *handle = rank;
    CHECK_STATUS(tutti_device_cublas(fixture.device, &handle), TUTTI_ERR_NO_MEMORY);
    CHECK(!handle);
    CHECK_OK(tutti_device_cublas(fixture.device, &handle));
    check_handle(&fixture, handle);
    fixture_close(&fixture);
}

/* With no descriptor to spare, the loader finds none, whatever this machine has installed. */
static void missing(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    void *handle = rank;
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}) == 0);
    const tutti_status status = tutti_device_cublas(fixture.device, &handle);
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK_STATUS(status, TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("(libcublas.so.13: cannot open");
    CHECK_ERROR_SAYS("LD_LIBRARY_PATH");
    CHECK(!handle);
    CHECK_OK(tutti_device_cublas(fixture.device, &handle));
    check_handle(&fixture, handle);
    fixture_close(&fixture);
}

static void none_on_the_host(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    void *handle;
    CHECK_STATUS(tutti_device_cublas(fixture.device, &handle), TUTTI_ERR_UNSUPPORTED);
    fixture_close(&fixture);
}

const struct test cublas_tests[] = {
    {"cuBLAS is bound to the device's stream", bound_to_the_stream, 1, .flags = GPU_ONLY | NO_COMM},
    {"cuBLAS fails once", fails_once, 1, SIM_ONLY | NO_COMM | OWN_PROCESSES,
     .settings = "CUSIM_FAIL_FUNCTION=cuMemAlloc CUSIM_FAIL_CALL=1"},
    {"cuBLAS is missing", missing, 1, .flags = SIM_ONLY | NO_COMM | OWN_PROCESSES},
    {"no cuBLAS on the host", none_on_the_host, 1, .flags = HOST_ONLY | NO_COMM},
    {0},
};
