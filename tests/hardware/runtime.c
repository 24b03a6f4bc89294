/* Tutti beside cudart, as users' programs have it. cudart runs only on the real driver. */
#include "hardware/filler.h"
#include "support/batch.h"
#include "support/memory_tests.h"
#include "support/random.h"
#include "support/test.h"

#define RUNTIME(call) check_runtime(__LINE__, #call, call)

static void check_runtime(int line, const char *call, cudaError_t error) {
    if (error != cudaSuccess)
        check_fail(__FILE__, line, "%s gave %s", call, cudaGetErrorName(error));
}

static void *plain_allocate(size_t bytes) {
    void *address = NULL;
    RUNTIME(cudaMalloc(&address, bytes));
    return address;
}

static void plain_release(void *address, size_t bytes) {
    RUNTIME(cudaFree(address));
}

static void *pool_allocate(size_t bytes) {
    void *address = NULL;
    RUNTIME(cudaMallocAsync(&address, bytes, cudaStreamPerThread));
    RUNTIME(cudaStreamSynchronize(cudaStreamPerThread));
    return address;
}

static void pool_release(void *address, size_t bytes) {
    RUNTIME(cudaFreeAsync(address, cudaStreamPerThread));
}

static const struct memory_kind plain = {"cudaMalloc", plain_allocate, plain_release, true, false},
                                pool = {"cudaMallocAsync", pool_allocate, pool_release, true,
                                        false};

static cudaGraphExec_t end_capture(cudaStream_t stream) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    RUNTIME(cudaStreamEndCapture(stream, &graph));
    RUNTIME(cudaGraphInstantiate(&executable, graph, 0));
    RUNTIME(cudaGraphDestroy(graph));
    return executable;
}

static void replay(const struct rank *rank, cudaGraphExec_t graph) {
    RUNTIME(cudaGraphLaunch(graph, rank->stream));
    RUNTIME(cudaStreamSynchronize(rank->stream));
    CHECK_OK(tutti_comm_status(rank->comm));
}

static void captured_graph(struct rank *rank) {
    struct batch *batch = batch_create_random(rank, &plain, 7, 1 << 20);
    RUNTIME(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    batch_issue_all(batch, rank->stream);
    cudaGraphExec_t graph = end_capture(rank->stream);
    for (int i = 0; i < 10; i++) {
        batch_load(batch);
        replay(rank, graph);
        batch_verify(batch);
        batch_run_sample(rank);
    }
    RUNTIME(cudaGraphExecDestroy(graph));
    batch_destroy(batch);
}

/* Sums `values` over the ranks, through memory that exists only while the stream needs it. */
static void queue_sum(const struct rank *rank, uint64_t *values, size_t count) {
    const size_t bytes = count * sizeof *values;
    void *send = NULL, *recv = NULL;
    RUNTIME(cudaMallocAsync(&send, bytes, rank->stream));
    RUNTIME(cudaMallocAsync(&recv, bytes, rank->stream));
    RUNTIME(cudaMemcpyAsync(send, values, bytes, cudaMemcpyHostToDevice, rank->stream));
    CHECK_OK(tutti_allreduce(rank->comm, send, recv, count, TUTTI_U64, TUTTI_SUM, rank->stream));
    RUNTIME(cudaMemcpyAsync(values, recv, bytes, cudaMemcpyDeviceToHost, rank->stream));
    RUNTIME(cudaFreeAsync(send, rank->stream));
    RUNTIME(cudaFreeAsync(recv, rank->stream));
}

static void check_graph_sum(struct rank *rank, uint64_t *values, size_t count,
                            cudaGraphExec_t graph) {
    const uint64_t seed = random_next(&rank->shared_random);
    for (size_t i = 0; i < count; i++)
        values[i] = random_derive(seed + (uint64_t)rank->index, i);
    if (graph)
        RUNTIME(cudaGraphLaunch(graph, rank->stream));
    else
        queue_sum(rank, values, count);
    RUNTIME(cudaStreamSynchronize(rank->stream));
    CHECK_OK(tutti_comm_status(rank->comm));
    for (size_t i = 0; i < count; i++) {
        uint64_t expected = 0;
        for (int peer = 0; peer < rank->size; peer++)
            expected += random_derive(seed + (uint64_t)peer, i);
        CHECK_THAT(values[i] == expected, "element %zu is wrong", i);
    }
}

static void stream_ordered_allocation(struct rank *rank) {
    enum { COUNT = 100003 };
    cudaGraphExec_t graph = NULL;
    void *values = NULL;
    RUNTIME(cudaMallocHost(&values, COUNT * sizeof(uint64_t)));
    if (*(const bool *)rank->data) {
        RUNTIME(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
        queue_sum(rank, values, COUNT);
        graph = end_capture(rank->stream);
    }
    for (int i = 0; i < 3; i++)
        check_graph_sum(rank, values, COUNT, graph);
    if (graph)
        RUNTIME(cudaGraphExecDestroy(graph));
    RUNTIME(cudaFreeHost(values));
}

/* Each rank's filler gets between different calls, so the ranks' kernels start far apart. */
static void beside_a_full_gpu(struct rank *rank) {
    enum { CALLS = 12 };
    struct rank duplicate = rank_duplicate(rank);
    struct memory finished = memory_create(&plain, sizeof(unsigned));
    unsigned launched = 0;
    cudaStream_t compute = NULL;
    RUNTIME(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
    memory_fill(&finished, 0);
    /* The first launch loads the kernel, which waits for running ones. */
    RUNTIME(filler_launch(&launched, (unsigned *)finished.address, compute));
    RUNTIME(cudaStreamSynchronize(compute));

    struct batch *first = batch_create_random(rank, &plain, CALLS, 8 << 20);
    struct batch *second = batch_create_random(&duplicate, &plain, CALLS, 8 << 20);
    for (size_t i = 0; i < CALLS; i++) {
        if (i == 0 || random_one_in(&rank->own_random, 2))
            RUNTIME(filler_launch(&launched, (unsigned *)finished.address, compute));
        CHECK_OK(batch_issue(first, i, rank->stream));
        CHECK_OK(batch_issue(second, i, duplicate.stream));
    }
    batch_verify(first);
    batch_verify(second);
    RUNTIME(cudaStreamSynchronize(compute));
    memory_download(&finished);
    CHECK(launched > 0 && *(const unsigned *)finished.image == launched);

    RUNTIME(cudaStreamDestroy(compute));
    memory_destroy(&finished);
    batch_destroy(first);
    batch_destroy(second);
    rank_destroy_duplicate(&duplicate);
}

static void after_a_late_writer(struct rank *rank) {
    enum { MOST = 1 << 20 };
    const bool in_graph = *(const bool *)rank->data;
    struct memory memory = memory_create(&plain, MOST * sizeof(unsigned));
    unsigned *words = (unsigned *)memory.address;
    for (unsigned count = 1; count <= MOST; count *= 16) {
        if (in_graph)
            RUNTIME(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
        RUNTIME(late_writer_launch(words, count, count + 1, rank->stream));
        CHECK_OK(
            tutti_allreduce(rank->comm, words, words, count, TUTTI_U32, TUTTI_SUM, rank->stream));
        if (in_graph) {
            cudaGraphExec_t graph = end_capture(rank->stream);
            replay(rank, graph);
            RUNTIME(cudaGraphExecDestroy(graph));
        }
        CHECK_OK(tutti_comm_wait(rank->comm));
        memory_download(&memory);
        for (unsigned i = 0; i < count; i++)
            CHECK(((const unsigned *)memory.image)[i] == (count + 1) * (unsigned)rank->size);
    }
    memory_destroy(&memory);
}

static const bool eager = false, captured = true;

static const struct test tests[] = {
    {"cudaMalloc memory on one rank", memory_on_one_rank, 3, GPU_ONLY, .data = &plain},
    {"cudaMallocAsync memory on one rank", memory_on_one_rank, 3, GPU_ONLY, .data = &pool},
    {"cudaFree, then cudaMalloc at that address", reuse_an_address, 3, GPU_ONLY, .data = &plain},
    {"a captured graph", captured_graph, 3, .flags = GPU_ONLY},
    {"cudaMallocAsync in stream order", stream_ordered_allocation, 3, GPU_ONLY | LIGHT,
     .data = &eager},
    {"cudaMallocAsync inside a capture", stream_ordered_allocation, 3, GPU_ONLY | LIGHT,
     .data = &captured},
    {"two communicators beside a kernel that fills the GPU", beside_a_full_gpu, 3,
     .flags = GPU_ONLY},
    {"after a kernel that lets the next start early", after_a_late_writer, 2, GPU_ONLY,
     .data = &eager},
    {"after such a kernel in a graph", after_a_late_writer, 2, GPU_ONLY, .data = &captured},
    {0},
};

int main(int argc, char **argv) {
    options.platform = PLATFORM_CUDA;
    return tests_main("runtime", (const struct test *const[]){tests, NULL}, argc, argv);
}
