/* Modules and launches. A module's image is ignored: kernels come from shared objects, by name. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "report.h"
#include "sim/cusim.h"
#include "stream.h"

enum { MAX_LIBRARIES = 8, WARP_THREADS = 32, MAX_ARGUMENT_BYTES = 32764 };

struct function {
    struct object object;
    struct launch launch; /* the kernel and its name */
    struct function *next;
};

struct module {
    struct object object;
    struct function *functions;
};

static void *libraries[MAX_LIBRARIES];
static int library_count;
static atomic_long remote_launches;

long cusim_remote_launches(void) {
    return remote_launches;
}

static void open_library(const char *path) {
    if (library_count == MAX_LIBRARIES)
        fatal("CUSIM_KERNELS names more than %d files", MAX_LIBRARIES);
    if (!(libraries[library_count++] = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        fatal("cannot load kernels: %s", dlerror());
}

static void open_libraries_beside_driver(void) {
    char pattern[PATH_MAX];
    Dl_info self;
    glob_t found;
    if (!dladdr(libraries, &self))
        fatal("cannot tell where the driver is: set CUSIM_KERNELS");
    snprintf(pattern, sizeof pattern, "%.*s*kernels.so",
             (int)(basename(self.dli_fname) - self.dli_fname), self.dli_fname);
    if (glob(pattern, 0, NULL, &found) != 0)
        fatal("cannot find %s: set CUSIM_KERNELS", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++)
        open_library(found.gl_pathv[i]);
    globfree(&found);
}

static void open_libraries(void) {
    char paths[PATH_MAX];
    if (!settings.kernels) {
        open_libraries_beside_driver();
        return;
    }
    snprintf(paths, sizeof paths, "%s", settings.kernels);
    for (char *rest = paths; rest;)
        open_library(strsep(&rest, ":"));
}

static const struct kernel_info *find_kernel(const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "cusim_kernel_%s", name);
    const struct kernel_info *kernel = NULL;
    for (int i = 0; i < library_count && !kernel; i++)
        kernel = dlsym(libraries[i], symbol);
    return kernel;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    REQUIRE(handle && image, INVALID_VALUE);
    if (library_count == 0)
        open_libraries();
    engine_wait_for_running_kernels(context_current());
    struct module *module = object_create(sizeof *module, OBJECT_MODULE, context_current());
    *handle = module->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
    DRIVER_CALL(RELEASES);
    struct module *module = object_find(handle, OBJECT_MODULE);
    REQUIRE(module, INVALID_HANDLE);
    engine_wait_for_running_kernels(module->object.context);
    for (struct function *function = module->functions, *next; function; function = next) {
        next = function->next;
        object_destroy(&function->object);
    }
    object_destroy(&module->object);
    return call.injected;
}

static struct function *load_function(struct module *module, const struct kernel_info *kernel,
                                      const char *name) {
    for (struct function *function = module->functions; function; function = function->next)
        if (function->launch.kernel == kernel)
            return function;
    engine_wait_for_running_kernels(module->object.context);
    struct function *function =
        object_create(sizeof *function, OBJECT_FUNCTION, module->object.context);
    function->object.creator = NULL;
    function->launch.kernel = kernel;
    snprintf(function->launch.name, sizeof function->launch.name, "%s", name);
    function->next = module->functions;
    return module->functions = function;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    DRIVER_CALL(NEEDS_CONTEXT);
    struct module *module = object_find(module_handle, OBJECT_MODULE);
    REQUIRE(module, INVALID_HANDLE);
    REQUIRE(handle && name, INVALID_VALUE);
    const struct kernel_info *kernel = find_kernel(name);
    REQUIRE(kernel, NOT_FOUND);
    const char *lacking = settings.no_code_prefix;
    REQUIRE(!lacking || strncmp(name, lacking, strlen(lacking)) != 0, NO_BINARY_FOR_GPU);
    *handle = load_function(module, kernel, name)->object.handle;
    return CUDA_SUCCESS;
}

static unsigned smaller(unsigned a, unsigned b) {
    return a < b ? a : b;
}

/* As if the kernel used every register that its launch bounds allow. */
static unsigned occupancy(const struct kernel_info *kernel, unsigned threads) {
    if (threads > smaller(kernel->max_threads, MAX_THREADS_PER_BLOCK))
        return 0;
    unsigned room = smaller(kernel->max_threads * kernel->blocks_per_sm, MAX_THREADS_PER_SM);
    return smaller(((room - 1) / WARP_THREADS + 1) / ((threads - 1) / WARP_THREADS + 1),
                   MAX_BLOCKS_PER_SM);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction handle, int threads,
                                                     size_t shared_bytes) {
    DRIVER_CALL(NEEDS_CONTEXT);
    const struct function *function = object_find(handle, OBJECT_FUNCTION);
    REQUIRE(function, INVALID_HANDLE);
    REQUIRE(blocks && threads > 0, INVALID_VALUE);
    REQUIRE(shared_bytes == 0, NOT_SUPPORTED);
    *blocks = (int)occupancy(function->launch.kernel, (unsigned)threads);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
    DRIVER_CALL(NEEDS_CONTEXT);
    REQUIRE(object_find(handle, OBJECT_FUNCTION), INVALID_HANDLE);
    REQUIRE(value, INVALID_VALUE);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION, NOT_SUPPORTED);
    *value = 90;
    return CUDA_SUCCESS;
}

/* The kernel's one argument, from either way of passing it; NULL if that is malformed. */
static void *find_argument(const struct kernel_info *kernel, void **parameters, void **extra) {
    if (!extra)
        return parameters ? parameters[0] : NULL;
    void *buffer = NULL;
    size_t size = 0;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(const size_t *)extra[1];
    }
    return !parameters && size == kernel->args_size ? buffer : NULL;
}

static CUresult launch(const CUlaunchConfig *config, CUfunction handle, void **parameters,
                       void **extra) {
    struct stream *stream;
    TRY(stream_find_for_work(config->hStream, &stream));
    const struct function *function = object_find(handle, OBJECT_FUNCTION);
    REQUIRE(function && function->object.context == stream->object.context, INVALID_HANDLE);
    REQUIRE(function->object.context == context_current(), INVALID_HANDLE);
    REQUIRE(config->gridDimX > 0 && config->blockDimX > 0, INVALID_VALUE);
    if (config->gridDimY != 1 || config->gridDimZ != 1 || config->blockDimY != 1 ||
        config->blockDimZ != 1 || config->sharedMemBytes > KERNEL_SHARED_BYTES)
        fatal("only one-dimensional launches with little shared memory are simulated");
    /* These change only a kernel's speed. */
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
            config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN)
            fatal("that launch attribute is not simulated");
    for (unsigned i = 0; i < config->numAttrs; i++)
        remote_launches += config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN &&
                           config->attrs[i].value.memSyncDomain == CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
    const struct kernel_info *kernel = function->launch.kernel;
    struct work work = {.kind = WORK_KERNEL,
                        .payload = find_argument(kernel, parameters, extra),
                        .payload_size = kernel->args_size,
                        .launch = function->launch};
    work.launch.blocks = config->gridDimX;
    work.launch.threads = config->blockDimX;
    work.launch.blocks_per_sm = occupancy(kernel, config->blockDimX);
    work.launch.sms = stream->green_sms ? stream->green_sms : (unsigned)settings.sms;
    REQUIRE(work.payload && work.payload_size <= MAX_ARGUMENT_BYTES, INVALID_VALUE);
    REQUIRE(work.launch.blocks_per_sm > 0, INVALID_VALUE);
    stream_submit(stream, &work);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    DRIVER_CALL(NEEDS_CONTEXT);
    CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                             block_z, shared_bytes, stream, NULL,    0};
    return launch(&config, handle, parameters, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction handle, void **parameters,
                          void **extra) {
    DRIVER_CALL(NEEDS_CONTEXT);
    REQUIRE(config, INVALID_VALUE);
    return launch(config, handle, parameters, extra);
}
