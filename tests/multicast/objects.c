/* <tutti/multicast.h>, with GPUs 0 and 1 in one process. */
#include <unistd.h>

#include "multicast/suite.h"
#include "support/cusim.h"
#include "support/gpu_driver.h"
#include "support/worker.h"

extern const unsigned char object_test_fatbin[];

struct granule {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address; /* for GPU 0 */
};

static size_t granule_bytes;

static struct granule granule_create(int device, CUmemAllocationHandleType sharing) {
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes = sharing,
                                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    struct granule granule = {0};
    GPU(cuMemCreate(&granule.handle, granule_bytes, &properties, 0));
    GPU(cuMemAddressReserve(&granule.address, granule_bytes, granule_bytes, 0, 0));
    GPU(cuMemMap(granule.address, granule_bytes, 0, granule.handle, 0));
    GPU(cuMemSetAccess(granule.address, granule_bytes, &access, 1));
    return granule;
}

static struct granule shareable_granule(int device) {
    return granule_create(device, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

static void granule_destroy(struct granule granule) {
    GPU(cuMemUnmap(granule.address, granule_bytes));
    GPU(cuMemAddressFree(granule.address, granule_bytes));
    GPU(cuMemRelease(granule.handle));
}

/* An object of two granules for two GPUs; NULL after a skip. */
static tutti_multicast *create_object(void) {
    tutti_multicast *object = NULL;
    size_t recommended = 0;
    if (options.platform == PLATFORM_CUDA && tutti_multicast_query(1) != TUTTI_OK) {
        worker_skip("it needs two GPUs behind NVSwitch");
        return NULL;
    }
    CHECK_OK(tutti_multicast_query(0));
    CHECK_OK(tutti_multicast_granularity(2, 0, &granule_bytes, &recommended));
    CHECK(granule_bytes > 0 && recommended >= granule_bytes && recommended % granule_bytes == 0);
    CHECK_OK(tutti_multicast_create(2, 2 * granule_bytes, &object));
    return object;
}

static void sum_first_word(struct rank *rank, char *address) {
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    CHECK(DRIVER(cuModuleLoadData)(&module, object_test_fatbin) == CUDA_SUCCESS);
    CHECK(DRIVER(cuModuleGetFunction)(&kernel, module, "sum_first_word") == CUDA_SUCCESS);
    CHECK(DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, rank->stream, (void *[]){&address},
                                 NULL) == CUDA_SUCCESS);
    GPU(cuStreamSynchronize(rank->stream));
    CHECK(DRIVER(cuModuleUnload)(module) == CUDA_SUCCESS);
}

/* The simulated driver reports whatever the last releases leave behind. */
static void create_use_and_release(struct rank *rank) {
    tutti_multicast *created = create_object(), *imported = NULL;
    int descriptor = -1;
    void *address = NULL, *again = NULL;
    if (!created)
        return;
    const struct granule granules[] = {shareable_granule(0), shareable_granule(1)};
    CHECK_OK(tutti_multicast_export(created, &descriptor));
    CHECK_OK(tutti_multicast_import(descriptor, 2, 2 * granule_bytes, &imported));
    CHECK(close(descriptor) == 0);
    CHECK_OK(tutti_multicast_add_device(created, 0));
    CHECK_OK(tutti_multicast_add_device(imported, 1));
    CHECK_OK(
        tutti_multicast_bind_memory(created, granule_bytes, granules[0].handle, 0, granule_bytes));
    CHECK_OK(tutti_multicast_bind_address(imported, granule_bytes, (void *)granules[1].address,
                                          granule_bytes));
    CHECK_OK(tutti_multicast_map(created, 0, &address));
    CHECK_OK(tutti_multicast_map(created, 1, &again));
    CHECK(address && again == address);
    CHECK(tutti_multicast_retain(created) == created);
    tutti_multicast_release(created);

    for (uint32_t i = 0; i < LENGTH(granules); i++)
        gpu_copy((void *)granules[i].address, &(uint32_t){20 + i}, sizeof(uint32_t));
    sum_first_word(rank, (char *)address + granule_bytes);
    for (size_t i = 0; i < LENGTH(granules); i++) {
        uint32_t sum = 0;
        gpu_copy(&sum, (void *)granules[i].address, sizeof sum);
        CHECK(sum == 41);
    }
    CHECK_OK(tutti_multicast_unbind(imported, 1, granule_bytes, granule_bytes));
    CHECK_STATUS(tutti_multicast_unbind(imported, 1, granule_bytes, granule_bytes),
                 TUTTI_ERR_ARGUMENT);
    tutti_multicast_release(imported);
    tutti_multicast_release(created);
    for (size_t i = 0; i < LENGTH(granules); i++)
        granule_destroy(granules[i]);
}

static void bad_creations(struct rank *rank) {
    tutti_multicast *object = create_object(), *other = object;
    if (!object)
        return;
    CHECK_STATUS(tutti_multicast_query(TUTTI_HOST), TUTTI_ERR_UNSUPPORTED);
    CHECK_STATUS(tutti_multicast_query(1000), TUTTI_ERR_NO_DEVICE);
    CHECK_STATUS(tutti_multicast_create(0, granule_bytes, &other), TUTTI_ERR_ARGUMENT);
    CHECK(other == NULL);
    CHECK_STATUS(tutti_multicast_create(2, 0, &other), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_multicast_create(2, granule_bytes + 1, &other), TUTTI_ERR_LENGTH);
    CHECK_ERROR_SAYS("multiple of %zu", granule_bytes);
    CHECK_STATUS(tutti_multicast_create(2, granule_bytes, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_import(-1, 2, granule_bytes, &other), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_export(object, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_add_device(NULL, 0), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_add_device(object, 1000), TUTTI_ERR_NO_DEVICE);
    CHECK_OK(tutti_multicast_add_device(object, 0));
    CHECK_STATUS(tutti_multicast_add_device(object, 0), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("only once");
    tutti_multicast_release(object);
}

static void bad_binds(struct rank *rank) {
    tutti_multicast *object = create_object();
    if (!object)
        return;
    const size_t size = granule_bytes;
    const struct granule good = shareable_granule(0),
                         unshared = granule_create(0, CU_MEM_HANDLE_TYPE_NONE);
    char *address = (char *)good.address;
    CHECK_OK(tutti_multicast_add_device(object, 0));
    CHECK_OK(tutti_multicast_add_device(object, 1));
    CHECK_STATUS(tutti_multicast_bind_memory(object, 0, 0, 0, size), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_bind_memory(object, 0, unshared.handle, 0, size),
                 TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("shareable");
    CHECK_STATUS(tutti_multicast_bind_memory(object, 0, good.handle, 256, size),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_bind_address(object, 256, address, size), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_bind_address(object, 0, address + 256, size), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_bind_address(object, 0, address, size / 2), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_multicast_bind_address(object, 2 * size, address, size), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_multicast_bind_address(object, size, address, -size), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_multicast_bind_address(object, 0, NULL, size), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_bind_address(object, 0, rank, size), TUTTI_ERR_DEVICE_MISMATCH);
    CHECK_STATUS(tutti_multicast_map(object, 0, NULL), TUTTI_ERR_ARGUMENT);

    CHECK_OK(tutti_multicast_bind_address(object, 0, address, size));
    CHECK_STATUS(tutti_multicast_unbind(object, 0, 0, 2 * size), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_multicast_unbind(object, 1, 0, size), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_multicast_unbind(object, 0, 0, size));
    CHECK_OK(tutti_multicast_bind_memory(object, 0, good.handle, 0, size));
    tutti_multicast_release(object);
    granule_destroy(good);
    granule_destroy(unshared);
}

/* GPU 1 is added only after the bind and the mapping have timed out, and all has been freed. */
static void a_gpu_never_joins(struct rank *rank) {
    tutti_multicast *objects[] = {create_object(), create_object()}, *others[2] = {0};
    const struct granule granule = shareable_granule(0);
    void *address = NULL;
    for (size_t i = 0; i < LENGTH(objects); i++) {
        int descriptor = -1;
        CHECK_OK(tutti_multicast_export(objects[i], &descriptor));
        CHECK_OK(tutti_multicast_import(descriptor, 2, 2 * granule_bytes, &others[i]));
        CHECK(close(descriptor) == 0);
        CHECK_OK(tutti_multicast_add_device(objects[i], 0));
    }
    CHECK_STATUS(tutti_multicast_bind_memory(objects[0], 0, granule.handle, 0, granule_bytes),
                 TUTTI_ERR_TIMEOUT);
    CHECK_ERROR_SAYS("did not bind memory to a multicast object within 1000 ms");
    CHECK_STATUS(tutti_multicast_add_device(objects[0], 1), TUTTI_ERR_TIMEOUT);
    CHECK_ERROR_SAYS("it can only be released");
    CHECK_STATUS(tutti_multicast_map(objects[1], 0, &address), TUTTI_ERR_TIMEOUT);
    granule_destroy(granule);
    for (size_t i = 0; i < LENGTH(objects); i++) {
        tutti_multicast_release(objects[i]);
        CHECK_OK(tutti_multicast_add_device(others[i], 1));
        tutti_multicast_release(others[i]);
    }
    let_the_driver_return();
    CHECK(address == NULL);
}

const struct test object_tests[] = {
    {"objects: create, use and release", create_use_and_release, 1, .flags = GPU_ONLY | NO_COMM},
    {"objects: bad creations", bad_creations, 1, .flags = GPU_ONLY | NO_COMM},
    {"objects: bad binds", bad_binds, 1, .flags = GPU_ONLY | NO_COMM},
    {"objects: a GPU never joins", a_gpu_never_joins, 1, ON_A_NEW_NODE,
     .settings = "TUTTI_TIMEOUT_MS=1000"},
    {0},
};
