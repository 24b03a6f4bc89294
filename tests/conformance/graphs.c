/* Calls captured in CUDA graphs. */
#include "conformance/chain.h"
#include "conformance/suite.h"
#include "support/clock.h"
#include "support/graph.h"

static void replay(const struct rank *rank, CUgraphExec graph) {
    GPU(cuGraphLaunch(graph, rank->stream));
    GPU(cuStreamSynchronize(rank->stream));
    CHECK_OK(tutti_comm_status(rank->comm));
}

/* An odd number of calls and of steps, so that replays meet both halves of any double buffer. */
static struct batch *create_small_and_large(struct rank *rank) {
    const struct call calls[] = {
        {ALLREDUCE, 100, .type = TUTTI_BF16},
        {BROADCAST, 3001, TUTTI_I32, .root = rank->size - 1},
        {ALLREDUCE, 2500, TUTTI_F32, .in_place = true},
        {GATHER, 11, TUTTI_U8, .root = 0},
        call_random(rank, 8192),
    };
    return batch_create(rank, &gpu_plain_memory, calls, LENGTH(calls));
}

static void replays(struct rank *rank) {
    const int count = options.light ? 5 : 100;
    struct batch *captured = create_small_and_large(rank);
    struct batch *eager = batch_create_random(rank, &gpu_plain_memory, 1, 8192);
    CUgraphExec graph = capture(captured, rank->stream);

    for (int i = 0; i < count; i++) {
        const bool with_eager = i % 3 == 1;
        batch_load(captured);
        if (with_eager)
            batch_load(eager);
        if (i % 4 == 0 && rank->index == i / 4 % rank->size)
            clock_sleep_ms(2);
        if (with_eager)
            batch_issue_all(eager, rank->stream);
        replay(rank, graph);
        batch_verify(captured);
        if (with_eager)
            batch_verify(eager);
    }
    GPU(cuGraphExecDestroy(graph));
    batch_destroy(captured);
    batch_destroy(eager);
}

/* Ends the capture of the batch, and destroys it. */
static void finish_with_replays(const struct rank *rank, struct batch *batch) {
    CUgraphExec graph = end_capture(rank->stream);
    for (int i = 0; i < 3; i++) {
        batch_load(batch);
        replay(rank, graph);
        batch_verify(batch);
    }
    GPU(cuGraphExecDestroy(graph));
    batch_destroy(batch);
}

/* Even ranks capture one group. Odd ones group the ring, and capture the rest one by one. */
static void every_kind_of_call(struct rank *rank) {
    const size_t large = *(const size_t *)rank->data;
    struct call calls[2 * COLLECTIVE_COUNT + 2] = {
        {SEND, large, TUTTI_F32, .root = (rank->index + 1) % rank->size},
        {RECV, large, TUTTI_F32, .root = (rank->index + rank->size - 1) % rank->size}};
    for (size_t i = 2; i < LENGTH(calls); i++) {
        calls[i] = call_of(rank, i / 2, i & 1 ? 50 : large, TUTTI_F32);
        calls[i].scaling = collective_specs[calls[i].collective].reduces ? MIXED_SCALARS : UNSCALED;
        call_scatter(&calls[i], rank);
    }
    struct batch *batch = batch_create(rank, &gpu_plain_memory, calls, LENGTH(calls));
    begin_capture(rank->stream);
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < LENGTH(calls); i++) {
        CHECK_OK(batch_issue(batch, i, rank->stream));
        if (i == (rank->index % 2 ? 1 : LENGTH(calls) - 1))
            CHECK_OK(tutti_group_end());
    }
    finish_with_replays(rank, batch);
}

/* More calls than a kernel's arguments hold. */
static void a_long_group(struct rank *rank) {
    struct batch *batch = batch_create_random(rank, &gpu_plain_memory, 300, 256);
    begin_capture(rank->stream);
    batch_issue_group(batch, rank->stream);
    finish_with_replays(rank, batch);
}

/* Capturing takes no call number, so the ranks need not capture alike, or at all. */
static void one_rank_captures(struct rank *rank) {
    struct batch *batch = create_small_and_large(rank);
    /* NCCL's first connections would keep the capture waiting for the other ranks. */
    if (options.on_nccl) {
        batch_issue_all(batch, rank->stream);
        batch_verify(batch);
    }
    CUgraphExec graph = rank->index == 0 ? capture(batch, rank->stream) : NULL;
    for (int i = 0; i < 3; i++) {
        batch_load(batch);
        if (graph)
            replay(rank, graph);
        else
            batch_issue_all(batch, rank->stream);
        batch_verify(batch);
    }
    if (graph)
        GPU(cuGraphExecDestroy(graph));
    batch_destroy(batch);
}

static void graphs_in_another_order(struct rank *rank) {
    struct batch *batches[3];
    CUgraphExec graphs[LENGTH(batches)];
    for (size_t i = 0; i < LENGTH(batches); i++) {
        batches[i] = batch_create_random(rank, &gpu_plain_memory, 3, 1 << 20);
        graphs[i] = capture(batches[i], rank->stream);
    }
    /* The first graph is never launched. */
    GPU(cuGraphLaunch(graphs[2], rank->stream));
    replay(rank, graphs[1]);
    batch_verify(batches[1]);
    batch_verify(batches[2]);
    for (size_t i = 0; i < LENGTH(batches); i++) {
        GPU(cuGraphExecDestroy(graphs[i]));
        batch_destroy(batches[i]);
    }
}

static void make_wait(CUstream waiter, CUstream awaited) {
    CUevent event = NULL;
    GPU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    GPU(cuEventRecord(event, awaited));
    GPU(cuStreamWaitEvent(waiter, event, 0));
    GPU(cuEventDestroy(event));
}

/* Nothing but the library orders the two branches. */
static void two_streams_in_one_capture(struct rank *rank) {
    enum { LINKS = 4 };
    const CUstream streams[] = {rank->stream, gpu_stream_create()};
    struct chain chain = chain_create(rank, 3001, LINKS);

    begin_capture(streams[0]);
    make_wait(streams[1], streams[0]);
    if (*(const bool *)rank->data)
        chain_issue_group(&chain,
                          (const CUstream[LINKS]){streams[0], streams[1], streams[0], streams[1]});
    else
        for (int link = 0; link < LINKS; link++)
            chain_issue(&chain, link, streams[link & 1]);
    make_wait(streams[0], streams[1]);
    CUgraphExec graph = end_capture(streams[0]);

    for (int i = 0; i < 3; i++) {
        chain_load(&chain);
        GPU(cuGraphLaunch(graph, streams[0]));
        chain_verify(&chain, streams[0]);
    }
    GPU(cuGraphExecDestroy(graph));
    chain_destroy(&chain);
    gpu_stream_destroy(streams[1]);
}

static void fences_in_a_capture(struct rank *rank) {
    const CUstream streams[] = {rank->stream, gpu_stream_create()};
    struct chain chain = chain_create(rank, 3001, 2);
    begin_capture(streams[0]);
    make_wait(streams[1], streams[0]);
    chain_issue_fenced(&chain, streams[1], streams[0]);
    make_wait(streams[0], streams[1]);
    CUgraphExec graph = end_capture(streams[0]);

    for (int i = 0; i < 4; i++) {
        chain_load(&chain);
        if (i % 2)
            chain_issue_fenced(&chain, streams[1], streams[0]);
        else
            GPU(cuGraphLaunch(graph, streams[0]));
        chain_verify(&chain, streams[0]);
    }
    GPU(cuGraphExecDestroy(graph));
    chain_destroy(&chain);
    gpu_stream_destroy(streams[1]);
}

/* Eager calls on either side of a capture keep their order, though it began while they ran. */
static void capture_between_eager_calls(struct rank *rank) {
    const CUstream streams[] = {rank->stream, gpu_stream_create()};
    struct batch *batch = create_small_and_large(rank);
    struct chain chain = chain_create(rank, 3001, 2);
    if (rank->index == 0)
        clock_sleep_ms(10);

    chain_issue(&chain, 0, streams[0]);
    CUgraphExec graph = capture(batch, streams[0]);
    chain_issue(&chain, 1, streams[1]);
    chain_verify(&chain, streams[1]);
    replay(rank, graph);
    batch_verify(batch);

    GPU(cuGraphExecDestroy(graph));
    chain_destroy(&chain);
    batch_destroy(batch);
    gpu_stream_destroy(streams[1]);
}

/* Each link has a stream of its own, and all but the third are graphs. The first call is still
   running when the captures begin, and only the library orders any of them. */
static void replays_on_several_streams(struct rank *rank) {
    enum { LINKS = 5, EAGER_LINK = 2 };
    CUstream streams[LINKS];
    CUgraphExec graphs[LINKS] = {0};
    struct chain chain = chain_create(rank, 3001, LINKS);
    for (int link = 0; link < LINKS; link++)
        streams[link] = gpu_stream_create();
    for (int round = 0; round < 6; round++) {
        chain_load(&chain);
        if (rank->index == round % rank->size)
            clock_sleep_ms(10);
        for (int link = 0; link < LINKS; link++) {
            if (link == EAGER_LINK || round + link == 0) {
                chain_issue(&chain, link, streams[link]);
                continue;
            }
            if (!graphs[link]) {
                begin_capture(streams[link]);
                chain_issue(&chain, link, streams[link]);
                graphs[link] = end_capture(streams[link]);
            }
            GPU(cuGraphLaunch(graphs[link], streams[link]));
        }
        chain_verify(&chain, streams[LINKS - 1]);
    }
    for (int link = 0; link < LINKS; link++) {
        if (graphs[link])
            GPU(cuGraphExecDestroy(graphs[link]));
        gpu_stream_destroy(streams[link]);
    }
    chain_destroy(&chain);
}

static void the_wait_sees_a_replay(struct rank *rank) {
    struct batch *batch = create_small_and_large(rank);
    CUgraphExec graph = capture(batch, rank->stream);
    rank_barrier(rank);
    if (rank->index == 0) {
        GPU(cuGraphLaunch(graph, rank->stream));
        CHECK(!tutti_comm_is_idle(rank->comm));
    }
    rank_barrier(rank);
    if (rank->index > 0)
        GPU(cuGraphLaunch(graph, rank->stream));
    batch_verify(batch);
    GPU(cuGraphExecDestroy(graph));
    batch_destroy(batch);
}

/* As in a pipeline: rank 0 sends and awaits the answer in one group, and rank 1 answers only once
   it has received. The first round connects NCCL, and the last ones are replays. */
static void an_answer_to_a_group(struct rank *rank) {
    const struct call calls[2][2] = {
        {{SEND, 300001, TUTTI_F32, .root = 1}, {RECV, 200001, TUTTI_F32, .root = 1}},
        {{RECV, 300001, TUTTI_F32, .root = 0}, {SEND, 200001, TUTTI_F32, .root = 0}}};
    struct batch *batch = batch_create(rank, &gpu_plain_memory, calls[rank->index], 2);
    void (*const issue)(const struct batch *, tutti_stream) =
        rank->index == 0 ? batch_issue_group : batch_issue_all;
    batch_issue_group(batch, rank->stream);
    batch_verify(batch);
    batch_load(batch);
    issue(batch, rank->stream);
    batch_verify(batch);
    begin_capture(rank->stream);
    issue(batch, rank->stream);
    finish_with_replays(rank, batch);
}

static const bool apart = false, grouped = true;
static const size_t some_steps = 5001, past_one_shot = 150001;

enum { IN_A_GRAPH = GPU_ONLY | CAPTURES };

const struct test graph_tests[] = {
    {"every kind of call in a graph, mixed", every_kind_of_call, .flags = IN_A_GRAPH,
     .settings = MIXED, .data = &some_steps},
    {"two streams in one capture", two_streams_in_one_capture, .flags = IN_A_GRAPH, .data = &apart},
    {"a group on two streams in one capture", two_streams_in_one_capture, 3, IN_A_GRAPH,
     .data = &grouped},
    {"every kind of call in a graph", every_kind_of_call, 3, IN_A_GRAPH, .data = &past_one_shot},
    {"fences in a capture", fences_in_a_capture, 2, .flags = IN_A_GRAPH | OWN_COMM},
    {"300 collectives in a captured group", a_long_group, 3, .flags = IN_A_GRAPH},
    {"graphs launched in another order", graphs_in_another_order, .flags = IN_A_GRAPH},
    {"a capture between eager calls", capture_between_eager_calls, .flags = IN_A_GRAPH},
    {"replays on several streams, mixed", replays_on_several_streams, 3, IN_A_GRAPH | OWN_COMM,
     .settings = MIXED},
    {"an answer to a group, mixed", an_answer_to_a_group, 2, IN_A_GRAPH, .settings = MIXED},
    {"an answer to a group, on one hardware queue", an_answer_to_a_group, 2,
     IN_A_GRAPH | OWN_PROCESSES, .settings = "CUDA_DEVICE_MAX_CONNECTIONS=1"},
    {"the wait sees a replay", the_wait_sees_a_replay, 2, .flags = IN_A_GRAPH},
    {"only one rank captures", one_rank_captures, .flags = IN_A_GRAPH},
    /* On a new communicator, so that the first call of all is captured. */
    {"graph replays", replays, 3, .flags = IN_A_GRAPH | LIGHT | OWN_COMM,
     .settings = "TUTTI_ONE_SHOT_LIMIT=1K TUTTI_CHUNK_SIZE=4K"},
    {"graph replays with default settings", replays, 2, .flags = IN_A_GRAPH | OWN_COMM},
    {0},
};
