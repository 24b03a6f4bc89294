/* What the errors that cuda.h lists become, from a driver that only names them. */
#include <string.h>

#include "device/cuda/driver.h"
#include "unit/suite.h"

static int driver_version;

static CUresult give_version(int *version) {
    *version = driver_version;
    return CUDA_SUCCESS;
}

static CUresult give_words(CUresult result, const char **words) {
    *words = "words";
    return result == CUDA_ERROR_UNKNOWN ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static void expect(CUresult result, tutti_status status, const char *text) {
    assert_int_equal(driver_error(result, "cuAnything"), status);
    if (!strstr(tutti_last_error(), text))
        fail_msg("\"%s\" lacks \"%s\"", tutti_last_error(), text);
}

static const CUresult unloadable[] = {CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_INVALID_IMAGE,
                                      CUDA_ERROR_INVALID_PTX, CUDA_ERROR_UNSUPPORTED_PTX_VERSION};

static void kernels_that_do_not_load_leave_other_transports(void **state) {
    driver_version = CUDA_VERSION;
    for (size_t i = 0; i < COUNT_OF(unloadable); i++)
        expect(unloadable[i], TUTTI_ERR_UNSUPPORTED, "-Dgpu_archs");
    expect(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, TUTTI_ERR_UNSUPPORTED, "-Dgpu_archs");
    expect(CUDA_ERROR_JIT_COMPILATION_DISABLED, TUTTI_ERR_UNSUPPORTED, "-Dgpu_archs");
}

static void an_old_driver_is_named(void **state) {
    driver_version = 11080;
    for (size_t i = 0; i < COUNT_OF(unloadable); i++)
        expect(unloadable[i], TUTTI_ERR_UNSUPPORTED, "the driver is for CUDA 11.8");
    expect(CUDA_ERROR_INVALID_HANDLE, TUTTI_ERR_ARGUMENT, "primary context");
}

static void the_machines_state_is_explained(void **state) {
    expect(CUDA_ERROR_DEVICE_UNAVAILABLE, TUTTI_ERR_NO_DEVICE, "EXCLUSIVE_PROCESS");
    expect(CUDA_ERROR_NOT_INITIALIZED, TUTTI_ERR_BACKEND, "fork");
    expect(CUDA_ERROR_MPS_MAX_CLIENTS_REACHED, TUTTI_ERR_BACKEND, "fewer ranks");
}

static void only_a_fault_of_the_gpu_is_fatal(void **state) {
    expect(CUDA_ERROR_STREAM_CAPTURE_MERGE, TUTTI_ERR_USAGE, "cuAnything failed with words");
    expect(CUDA_ERROR_ILLEGAL_ADDRESS, TUTTI_ERR_BACKEND, "cuAnything failed with words");
    expect(CUDA_ERROR_UNKNOWN, TUTTI_ERR_BACKEND, "CUDA error 999");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_that_do_not_load_leave_other_transports),
        cmocka_unit_test(an_old_driver_is_named),
        cmocka_unit_test(the_machines_state_is_explained),
        cmocka_unit_test(only_a_fault_of_the_gpu_is_fatal),
    };
    cu = (struct driver){
        .DriverGetVersion = give_version, .GetErrorName = give_words, .GetErrorString = give_words};
    return cmocka_run_group_tests_name("CUDA's errors", tests, NULL, NULL);
}
