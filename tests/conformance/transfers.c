/* Sends and receives. */
#include <stdlib.h>

#include "conformance/suite.h"
#include "support/gpu.h"
#include "support/worker.h"

static struct call transfer(struct rank *rank, enum collective_id kind, int peer, size_t count) {
    return (struct call){kind,
                         count,
                         TUTTI_I16,
                         .root = peer,
                         .send_skew = random_below(&rank->own_random, 2) * 3,
                         .recv_skew = random_below(&rank->own_random, 2) * 5};
}

static int neighbour(const struct rank *rank, int distance) {
    return (rank->index + rank->size + distance) % rank->size;
}

static void shift(struct rank *rank, int distance, size_t count) {
    const size_t send_place = random_below(&rank->own_random, 2);
    struct call calls[2];
    calls[send_place] = transfer(rank, SEND, neighbour(rank, distance), count);
    calls[!send_place] = transfer(rank, RECV, neighbour(rank, -distance), count);
    batch_run_group(rank, calls, LENGTH(calls));
}

static void ring_and_oneself(struct rank *rank) {
    const size_t counts[] = {0, 1, 256, 257, 16385, *(const size_t *)rank->data};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        shift(rank, 1, counts[i]);
        shift(rank, 0, counts[i]);
    }
}

struct exchange {
    size_t messages; /* at least, that a rank sends; two or more go to every peer */
    size_t most;     /* elements in each */
};

static size_t message_count(uint64_t seed, int sender, int receiver, size_t turn, size_t most) {
    uint64_t random = random_derive(seed + turn, (uint64_t)sender << 8 | (uint64_t)receiver);
    return call_random_count(&random, most);
}

/* Each rank lists all its sends first, or all its receives, and starts at a peer of its own. */
static void all_pairs(struct rank *rank) {
    const struct exchange *exchange = rank->data;
    const size_t ranks = (size_t)rank->size, half = (exchange->messages / ranks + 2) * ranks;
    const uint64_t seed = random_next(&rank->shared_random);
    const size_t first_peer = random_below(&rank->own_random, ranks);
    const size_t sends = random_below(&rank->own_random, 2) * half, receives = half - sends;
    struct call *calls = calloc(2 * half, sizeof *calls);
    CHECK(calls);
    for (size_t i = 0; i < half; i++) {
        const int own = rank->index, peer = (int)((first_peer + i) % ranks);
        calls[sends + i] =
            transfer(rank, SEND, peer, message_count(seed, own, peer, i / ranks, exchange->most));
        calls[receives + i] =
            transfer(rank, RECV, peer, message_count(seed, peer, own, i / ranks, exchange->most));
    }
    batch_run_group(rank, calls, 2 * half);
    free(calls);
}

/* The first and the last rank talk without groups, after the others have gone. */
static void bystanders(struct rank *rank) {
    const int last = rank->size - 1;
    const bool talks = rank->index == 0 || rank->index == last;
    struct call calls[6];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = transfer(rank, (i % 2 == 0) == (rank->index == 0) ? SEND : RECV,
                            last - rank->index, i / 2 * i * 20001);
    if (!talks)
        rank_leave(rank);
    struct batch *batch =
        batch_create(rank, memory_plain(rank->device), calls, talks ? LENGTH(calls) : 0);
    if (talks) {
        batch_issue_all(batch, rank->stream);
        batch_verify(batch);
    }
    batch_destroy(batch);
}

/* NCCL connects two ranks only if both group their first transfers alike. */
static void connect_on_nccl(struct rank *rank) {
    for (int distance = 1; distance < rank->size && options.on_nccl; distance++)
        shift(rank, distance, 1);
    if (options.on_nccl)
        batch_run(rank, &(struct call){ALLGATHER, 5001, .type = TUTTI_F32}, 1);
}

/* Rank 1 makes its calls one by one: a send, the collectives, and a receive. Rank 0's group lists
   them so that it would deadlock if it ran them in order, or either kind first. */
static void beside_collectives(struct rank *rank) {
    const size_t count = *(const size_t *)rank->data;
    const struct call calls[] = {transfer(rank, SEND, !rank->index, count),
                                 {ALLREDUCE, 9, .type = TUTTI_F32},
                                 {ALLGATHER, 5001, .type = TUTTI_F32},
                                 transfer(rank, RECV, !rank->index, count)};
    connect_on_nccl(rank);
    if (rank->index == 0)
        batch_run_group(rank, calls, LENGTH(calls));
    else if (rank->index == 1)
        batch_run(rank, calls, LENGTH(calls));
    else
        batch_run(rank, calls + 1, 2);
}

/* Rank 0's group waits for an answer that rank 1 sends only after all the other calls. */
static void answer_to_a_long_group(struct rank *rank) {
    const struct call *repeated = rank->data;
    const size_t count = repeated->collective == SEND ? 1500 : 400;
    if (options.on_nccl && repeated->collective == SEND) {
        worker_skip("NCCL runs a group's sends to one peer in turns with its receives");
        return;
    }
    connect_on_nccl(rank);
    struct call *calls = calloc(count + 1, sizeof *calls);
    CHECK(calls);
    for (size_t i = 0; i < count; i++) {
        calls[i] = *repeated;
        if (repeated->collective == SEND && rank->index == 1)
            calls[i] = transfer(rank, RECV, 0, repeated->count);
    }
    calls[count] = transfer(rank, rank->index == 0 ? RECV : SEND, !rank->index, 5);
    (rank->index == 0 ? batch_run_group : batch_run)(rank, calls, count + 1);
    free(calls);
}

/* Every rank queues its receive first. */
static void on_two_streams(struct rank *rank) {
    tutti_stream other = gpu_stream_create();
    for (int distance = 0; distance < 2; distance++) {
        const struct call calls[] = {transfer(rank, RECV, neighbour(rank, -distance), 300001),
                                     transfer(rank, SEND, neighbour(rank, distance), 300001)};
        struct batch *batch = batch_create(rank, memory_plain(rank->device), calls, LENGTH(calls));
        CHECK_OK(batch_issue(batch, 0, rank->stream));
        CHECK_OK(batch_issue(batch, 1, other));
        batch_verify(batch);
        batch_destroy(batch);
    }
    gpu_stream_destroy(other);
}

#define ONE_BLOCK "TUTTI_CHUNK_SIZE=4K TUTTI_MAX_BLOCKS=1"

static const size_t many_small_slots = 40001, medium = 300001, many_slots = 10556587;
static const struct exchange unequal = {0, 40000}, large = {0, 600000}, numerous = {750, 40};
static const struct call a_send = {SEND, 3, TUTTI_I16, .root = 1},
                         an_allreduce = {ALLREDUCE, 3, .type = TUTTI_I16};

const struct test transfer_tests[] = {
    {"a ring, and oneself, on one block", ring_and_oneself, .settings = ONE_BLOCK,
     .data = &many_small_slots},
    {"unequal sends to every peer, on one block", all_pairs, .settings = ONE_BLOCK,
     .data = &unequal},
    {"a ring, and oneself", ring_and_oneself, .flags = LIGHT, .data = &medium},
    {"unequal sends to every peer", all_pairs, .flags = LIGHT, .data = &large},
    {"1500 transfers in a group", all_pairs, .data = &numerous},
    {"a ring of 21 MB messages", ring_and_oneself, 2, .data = &many_slots},
    {"an answer to a group of 1500 sends", answer_to_a_long_group, 2, .data = &a_send},
    {"an answer to a group of 400 collectives", answer_to_a_long_group, 2, .data = &an_allreduce},
    {"transfers beside collectives", beside_collectives, 3, .data = &medium},
    {"transfers beside collectives, on one block", beside_collectives, 3, .settings = ONE_BLOCK,
     .data = &many_small_slots},
    {"ranks that take no part", bystanders, 4, .flags = OWN_COMM},
    {"a receive and a send on two streams", on_two_streams, 2,
     GPU_ONLY | OWN_PROCESSES | BEYOND_NCCL | DIRECT_ONLY, .settings = INDEPENDENT_STREAMS},
    {0},
};
