/* How kernels are launched: their memory sync domain, and streams of green contexts. */
#include "sharing/suite.h"
#include "support/clock.h"
#include "support/cusim.h"
#include "support/graph.h"

/* With `rank->data`, the ranks are on separate GPUs. */
static void sync_domain(struct rank *rank) {
    const long before = CUSIM(cusim_remote_launches)();
    batch_run(rank, &(struct call){ALLREDUCE, 10, .type = TUTTI_F32}, 1);
    CHECK(CUSIM(cusim_remote_launches)() - before == (rank->data ? 1 : 0));
}

#if CUDA_VERSION >= 12050

struct green {
    CUgreenCtx context;
    CUstream stream;
};

#define GREEN(function, ...) gpu_check(__FILE__, __LINE__, #function, DRIVER(function)(__VA_ARGS__))

/* Every rank gets the same multiprocessors: as few as the GPU allows. */
static struct green green_create(void) {
    struct green green;
    CUdevResource whole, part;
    CUdevResourceDesc descriptor;
    unsigned parts = 1;
    GREEN(cuDeviceGetDevResource, gpu.device, &whole, CU_DEV_RESOURCE_TYPE_SM);
    GREEN(cuDevSmResourceSplitByCount, &part, &parts, &whole, NULL, 0, 2);
    CHECK(part.sm.smCount < whole.sm.smCount);
    GREEN(cuDevResourceGenerateDesc, &descriptor, &part, 1);
    GREEN(cuGreenCtxCreate, &green.context, descriptor, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM);
    GREEN(cuGreenCtxStreamCreate, &green.stream, green.context, CU_STREAM_NON_BLOCKING, 0);
    return green;
}

static void green_destroy(struct green green) {
    gpu_stream_synchronize(green.stream);
    gpu_stream_destroy(green.stream);
    GREEN(cuGreenCtxDestroy, green.context);
}

static size_t large_count(void) {
    return options.platform == PLATFORM_CUDA ? 4 << 20 : 30000;
}

/* Alone, in a group and from a graph. With `rank->data`, only rank 0's stream is green. */
static void small_and_large_calls(struct rank *rank) {
    const struct call calls[] = {
        {ALLREDUCE, 10, .type = TUTTI_F32},
        {ALLREDUCE, large_count(), .type = TUTTI_F32},
        {ALLTOALL, large_count() / 8, .type = TUTTI_U16},
        {SEND, large_count(), TUTTI_I32, .root = (rank->index + 1) % rank->size},
        {RECV, large_count(), TUTTI_I32, .root = (rank->index + rank->size - 1) % rank->size},
    };
    struct green green = green_create();
    CUstream stream = rank->data && rank->index > 0 ? rank->stream : green.stream;
    struct batch *collectives = batch_create(rank, &gpu_plain_memory, calls, 3);
    batch_issue_all(collectives, stream);
    batch_verify(collectives);

    struct batch *all = batch_create(rank, &gpu_plain_memory, calls, LENGTH(calls));
    batch_issue_group(all, stream);
    batch_verify(all);

    CUgraphExec graph = capture(collectives, stream);
    batch_load(collectives);
    GPU(cuGraphLaunch(graph, stream));
    batch_verify(collectives);
    GPU(cuGraphExecDestroy(graph));
    batch_destroy(all);
    batch_destroy(collectives);
    green_destroy(green);
    batch_run_sample(rank);
}

static void write_input_late(void *input) {
    clock_sleep_ms(50);
    *(int32_t *)input = 1;
}

/* That stream is not ordered against the primary context's. */
static void the_null_stream(struct rank *rank) {
    struct green green = green_create();
    struct memory memory = memory_create(&gpu_pinned_memory, large_count() * sizeof(int32_t));
    int32_t *values = (int32_t *)memory.address;
    CUcontext context;
    GREEN(cuCtxFromGreenCtx, &context, green.context);
    GPU(cuCtxSetCurrent(context));
    const size_t counts[] = {1, large_count()};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        *values = 0;
        GPU(cuLaunchHostFunc(NULL, write_input_late, values));
        CHECK_OK(
            tutti_allreduce(rank->comm, values, values, counts[i], TUTTI_I32, TUTTI_SUM, NULL));
        gpu_stream_synchronize(NULL);
        CHECK(*values == rank->size);
    }
    GPU(cuCtxSetCurrent(gpu.context));
    green_destroy(green);
    batch_run_sample(rank);
    memory_destroy(&memory);
}

static bool is_on_hardware(void) {
    return options.platform == PLATFORM_CUDA;
}

#define FEW_SMS "CUSIM_SMS=16 CUSIM_DEVICES=1"

#endif

const struct test launch_tests[] = {
    {"sync domain: remote between GPUs", sync_domain, 2, SIM_ONLY | OWN_PROCESSES,
     .settings = "CUSIM_DEVICES=2", .data = "separate"},
    {"sync domain: the default on one GPU", sync_domain, 2, SIM_ONLY | OWN_PROCESSES,
     .settings = "CUSIM_DEVICES=1"},
#if CUDA_VERSION >= 12050
    {"green contexts: on all ranks", small_and_large_calls, 2, GPU_ONLY | OWN_PROCESSES,
     .settings = FEW_SMS},
    {"green contexts: on one rank", small_and_large_calls, 3, GPU_ONLY | OWN_PROCESSES,
     .settings = FEW_SMS, .data = "one"},
    {"green contexts: the NULL stream of the current one", the_null_stream, 2,
     GPU_ONLY | OWN_PROCESSES, .applies = is_on_hardware},
#endif
    {0},
};
