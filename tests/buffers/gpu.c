/* What only GPUs have: graphs, and a context that ranks of one process share. */
#include "buffers/suite.h"
#include "support/clock.h"
#include "support/gpu_driver.h"
#include "support/threads.h"

/* Makes a rank's context current in place of the process's, or with NULL brings that back. */
static void enter(tutti_device *device) {
    CUcontext context = gpu.context;
    CUdevice cu_device = 0;
    if (device) {
        GPU(cuDeviceGet(&cu_device, tutti_device_ordinal(device)));
        GPU(cuDevicePrimaryCtxRetain(&context, cu_device));
        GPU(cuDevicePrimaryCtxRelease(cu_device));
    }
    GPU(cuCtxSetCurrent(context));
}

struct program {
    tutti_buffer *send, *sum, *rooted, *recv;
    tutti_stream streams[3];
    int graph_count; /* one for each stream */
    CUgraphExec graphs[3];
};

static void capture(const struct handle *handle, struct program *program) {
    CUgraph graphs[3];
    const tutti_stream *streams = program->streams;
    for (int i = 0; i < program->graph_count; i++)
        GPU(cuStreamBeginCapture(streams[i], CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(tutti_buffer_allreduce(handle->comm, program->send, program->sum, TUTTI_SUM, streams));
    CHECK_OK(tutti_buffer_transfer(handle->comm, program->sum, 0, program->rooted, 2, streams));
    CHECK_OK(tutti_buffer_broadcast(handle->comm, program->rooted, program->recv, streams));
    for (int i = 0; i < program->graph_count; i++)
        GPU(cuStreamEndCapture(streams[i], &graphs[i]));
    for (int i = 0; i < program->graph_count; i++) {
        enter(tutti_buffer_device(program->send, handle->first + i));
        GPU(cuGraphInstantiateWithFlags(&program->graphs[i], graphs[i], 0));
        GPU(cuGraphDestroy(graphs[i]));
    }
    enter(NULL);
}

/* A launch is the caller's own work, so it joins the tracking as that does. */
static void launch(const struct handle *handle, const struct program *program) {
    for (int i = 0; i < handle->count; i++) {
        tutti_memory *recv = tutti_buffer_memory(program->recv, handle->first + i);
        CHECK_OK(tutti_memory_acquire(recv, TUTTI_WRITE, program->streams[i]));
        if (i < program->graph_count)
            GPU(cuGraphLaunch(program->graphs[i], program->streams[i]));
        CHECK_OK(tutti_memory_release(recv, TUTTI_WRITE, program->streams[i]));
    }
}

static void replay(struct handle *handle, size_t count, int graph_count) {
    struct program program = {.send = values_distributed(handle, count)};
    program.sum = values_distributed(handle, count);
    program.rooted = values_rooted(handle, 2, count);
    program.recv = values_distributed(handle, count);
    tutti_stream streams[3];
    handle_create_streams(handle, streams);
    program.graph_count = graph_count;
    for (int i = 0; i < handle->count; i++)
        program.streams[i] = streams[i % graph_count];
    capture(handle, &program);
    for (int i = 0; i < 5; i++) {
        const uint32_t round = values_fill(handle, program.send);
        launch(handle, &program);
        values_check(handle, program.recv, (struct source){round, SUM_OF_RANKS, 0});
        if (i % 2 == 0) {
            const uint32_t eager = values_fill(handle, program.sum);
            CHECK_OK(
                tutti_buffer_allreduce(handle->comm, program.sum, program.sum, TUTTI_SUM, NULL));
            values_check(handle, program.sum, (struct source){eager, SUM_OF_RANKS, 0});
        }
    }
    for (int i = 0; i < graph_count; i++)
        GPU(cuGraphExecDestroy(program.graphs[i]));
    handle_destroy_streams(handle, streams);
    tutti_buffer *all[] = {program.send, program.sum, program.rooted, program.recv};
    for (size_t i = 0; i < LENGTH(all); i++)
        tutti_buffer_destroy(all[i]);
}

static void graphs(struct handle *handle) {
    replay(handle, FEW, handle->count);
    replay(handle, MANY, handle->count);
}

static void one_graph(struct handle *handle) {
    replay(handle, FEW, 1);
    replay(handle, MANY, 1);
}

/* In each round another rank synchronises the context before its call, while the rest have made
   theirs. A kernel that waited for it on the GPU would never let it through. */
static void synchronising_thread(struct rank *rank) {
    const struct handle *all = rank->data;
    struct handle own = {rank, tutti_comm_member(all->comm, rank->index), rank->size, rank->index,
                         .count = 1};
    for (int round = 0; round < 2 * rank->size; round++) {
        const size_t count = round < rank->size ? FEW : MANY;
        tutti_buffer *buffer = values_distributed(&own, count);
        void *pointer = tutti_buffer_pointer(buffer, rank->index);
        if (rank->index == round % rank->size) {
            clock_sleep_ms(10);
            GPU(cuCtxSynchronize());
        }
        CHECK_OK(
            tutti_allreduce(own.comm, pointer, pointer, count, TUTTI_U32, TUTTI_SUM, rank->stream));
        GPU(cuCtxSynchronize());
        values_check(&own, buffer, (struct source){own.round, SUM_OF_RANKS, 0});
        tutti_buffer_destroy(buffer);
    }
}

static void threads_that_synchronise(struct handle *handle) {
    struct rank process = *handle->process;
    process.data = handle;
    threads_run(&process, handle->size, synchronising_thread);
}

static void the_callers_context_stays(struct handle *handle) {
    CUcontext current = NULL;
    GPU(cuCtxSetCurrent(NULL));
    struct handle duplicate = handle_duplicate(handle);
    values_run_sample(&duplicate);
    handle_leave(&duplicate);
    GPU(cuCtxGetCurrent(&current));
    CHECK(current == NULL);
    enter(NULL);
}

static bool is_shared(struct handle *handle, void *const *pointers) {
    tutti_registration *registration = NULL;
    tutti_buffer *buffer = NULL;
    const size_t counts[] = {MANY, MANY};
    CHECK_OK(tutti_registration_create(handle->comm, pointers, counts, 2, &registration));
    const bool shared = tutti_registration_is_shared(registration);
    tutti_registration_destroy(registration);
    CHECK_OK(tutti_buffer_import(handle->comm, pointers, counts, 2, TUTTI_U32, &buffer));
    const uint32_t round = values_fill(handle, buffer);
    CHECK_OK(tutti_buffer_allreduce(handle->comm, buffer, buffer, TUTTI_SUM, NULL));
    values_check(handle, buffer, (struct source){round, SUM_OF_RANKS, 0});
    tutti_buffer_destroy(buffer);
    return shared;
}

/* The driver refuses to enable it twice, so the caller's own attempt shows that it was off. */
static void peer_access_is_the_callers(struct handle *handle) {
    tutti_device *devices[] = {handle_open_device(handle, 0), handle_open_device(handle, 1)};
    CUcontext contexts[2];
    CUdeviceptr memory[2];
    void *pointers[2];
    for (int i = 0; i < 2; i++) {
        enter(devices[i]);
        GPU(cuCtxGetCurrent(&contexts[i]));
        GPU(cuMemAlloc(&memory[i], MANY * sizeof(uint32_t)));
        pointers[i] = (void *)memory[i];
    }
    for (int i = 0; i < 2; i++) {
        CHECK(!is_shared(handle, pointers));
        enter(devices[i]);
        GPU(cuCtxEnablePeerAccess(contexts[1 - i], 0));
    }
    CHECK(is_shared(handle, pointers));
    for (int i = 0; i < 2; i++) {
        GPU(cuMemFree(memory[i]));
        tutti_device_close(devices[i]);
    }
    enter(NULL);
}

const struct test gpu_tests[] = {
    PROCESSES("graphs", graphs, 3, GPU_ONLY | LIGHT | CAPTURES, ),
    LOCAL("graphs, 3 in one process", graphs, 3, 0, SIM_ONLY, ),
    LOCAL("one graph for 3 ranks on one GPU", one_graph, 3, 1, GPU_ONLY | LIGHT, ),
    LOCAL("the caller's context stays", the_callers_context_stays, 3, 0, GPU_ONLY, ),
    LOCAL("peer access is the caller's", peer_access_is_the_callers, 2, 0,
          SIM_ONLY | OWN_PROCESSES, ),
    LOCAL("threads that synchronise their GPU", threads_that_synchronise, 3, 0,
          GPU_ONLY | LIGHT | OWN_PROCESSES, .settings = "CUSIM_DEVICES=1"),
    {0},
};
