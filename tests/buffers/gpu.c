/* What only GPUs have: graphs, and a context that ranks of one process share. */
#include "buffers/suite.h"
#include "support/clock.h"
#include "support/gpu_driver.h"
#include "support/threads.h"

/* Makes a rank's context current in place of the process's, or with NULL brings that back. */
static void enter(tutti_device *device) {
    CUcontext context = gpu.context;
    CUdevice handle = 0;
    if (device) {
        GPU(cuDeviceGet(&handle, tutti_device_ordinal(device)));
        GPU(cuDevicePrimaryCtxRetain(&context, handle));
        GPU(cuDevicePrimaryCtxRelease(handle));
    }
    GPU(cuCtxSetCurrent(context));
}

struct program {
    tutti_buffer *send, *sum, *rooted, *recv;
    tutti_stream streams[3];
    int graph_count; /* one for each stream */
    CUgraphExec graphs[3];
};

static void capture(const struct world *world, struct program *program) {
    CUgraph graphs[3];
    const tutti_stream *streams = program->streams;
    for (int i = 0; i < program->graph_count; i++)
        GPU(cuStreamBeginCapture(streams[i], CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(tutti_buffer_allreduce(world->comm, program->send, program->sum, TUTTI_SUM, streams));
    CHECK_OK(tutti_buffer_transfer(world->comm, program->sum, 0, program->rooted, 2, streams));
    CHECK_OK(tutti_buffer_broadcast(world->comm, program->rooted, program->recv, streams));
    for (int i = 0; i < program->graph_count; i++)
        GPU(cuStreamEndCapture(streams[i], &graphs[i]));
    for (int i = 0; i < program->graph_count; i++) {
        enter(tutti_buffer_device(program->send, world->first + i));
        GPU(cuGraphInstantiateWithFlags(&program->graphs[i], graphs[i], 0));
        GPU(cuGraphDestroy(graphs[i]));
    }
    enter(NULL);
}

/* A launch is the caller's own work, so it joins the tracking as that does. */
static void launch(const struct world *world, const struct program *program) {
    for (int i = 0; i < world->count; i++) {
        tutti_memory *recv = tutti_buffer_memory(program->recv, world->first + i);
        CHECK_OK(tutti_memory_acquire(recv, TUTTI_WRITE, program->streams[i]));
        if (i < program->graph_count)
            GPU(cuGraphLaunch(program->graphs[i], program->streams[i]));
        CHECK_OK(tutti_memory_release(recv, TUTTI_WRITE, program->streams[i]));
    }
}

static void replay(struct world *world, size_t count, int graph_count) {
    struct program program = {.send = values_distributed(world, count)};
    program.sum = values_distributed(world, count);
    program.rooted = values_rooted(world, 2, count);
    program.recv = values_distributed(world, count);
    tutti_stream streams[3];
    world_create_streams(world, streams);
    program.graph_count = graph_count;
    for (int i = 0; i < world->count; i++)
        program.streams[i] = streams[i % graph_count];
    capture(world, &program);
    for (int i = 0; i < 5; i++) {
        const uint32_t round = values_fill(world, program.send);
        launch(world, &program);
        values_check(world, program.recv, (struct source){round, SUM_OF_RANKS, 0});
        if (i % 2 == 0) {
            const uint32_t eager = values_fill(world, program.sum);
            CHECK_OK(
                tutti_buffer_allreduce(world->comm, program.sum, program.sum, TUTTI_SUM, NULL));
            values_check(world, program.sum, (struct source){eager, SUM_OF_RANKS, 0});
        }
    }
    for (int i = 0; i < graph_count; i++)
        GPU(cuGraphExecDestroy(program.graphs[i]));
    world_destroy_streams(world, streams);
    tutti_buffer *all[] = {program.send, program.sum, program.rooted, program.recv};
    for (size_t i = 0; i < LENGTH(all); i++)
        tutti_buffer_destroy(all[i]);
}

static void graphs(struct world *world) {
    replay(world, FEW, world->count);
    replay(world, MANY, world->count);
}

static void one_graph(struct world *world) {
    replay(world, FEW, 1);
    replay(world, MANY, 1);
}

/* In each round another rank synchronises the context before its call, while the rest have made
   theirs. A kernel that waited for it on the GPU would never let it through. */
static void synchronising_thread(struct rank *rank) {
    const struct world *all = rank->data;
    struct world own = {rank, tutti_comm_member(all->comm, rank->index), rank->size, rank->index,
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

static void threads_that_synchronise(struct world *world) {
    struct rank process = *world->process;
    process.data = world;
    threads_run(&process, world->size, synchronising_thread);
}

static void the_callers_context_stays(struct world *world) {
    CUcontext current = NULL;
    GPU(cuCtxSetCurrent(NULL));
    struct world duplicate = world_duplicate(world);
    values_run_sample(&duplicate);
    world_leave(&duplicate);
    GPU(cuCtxGetCurrent(&current));
    CHECK(current == NULL);
    enter(NULL);
}

static bool is_shared(struct world *world, void *const *pointers) {
    tutti_registration *registration = NULL;
    tutti_buffer *buffer = NULL;
    const size_t counts[] = {MANY, MANY};
    CHECK_OK(tutti_registration_create(world->comm, pointers, counts, 2, &registration));
    const bool shared = tutti_registration_is_shared(registration);
    tutti_registration_destroy(registration);
    CHECK_OK(tutti_buffer_import(world->comm, pointers, counts, 2, TUTTI_U32, &buffer));
    const uint32_t round = values_fill(world, buffer);
    CHECK_OK(tutti_buffer_allreduce(world->comm, buffer, buffer, TUTTI_SUM, NULL));
    values_check(world, buffer, (struct source){round, SUM_OF_RANKS, 0});
    tutti_buffer_destroy(buffer);
    return shared;
}

/* The driver refuses to enable it twice, so the caller's own attempt shows that it was off. */
static void peer_access_is_the_callers(struct world *world) {
    tutti_device *devices[] = {world_open_device(world, 0), world_open_device(world, 1)};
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
        CHECK(!is_shared(world, pointers));
        enter(devices[i]);
        GPU(cuCtxEnablePeerAccess(contexts[1 - i], 0));
    }
    CHECK(is_shared(world, pointers));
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
