/* Healthy calls. */
#include "crowded/suite.h"

static void run_every_collective(struct rank *rank, size_t count) {
    struct call calls[COLLECTIVE_COUNT];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        calls[i] = call_of(rank, i, count, TUTTI_I32);
        calls[i].root = collective_is_rooted(calls[i].collective) ? high_rank(rank) : 0;
        call_scatter(&calls[i], rank);
    }
    batch_run(rank, calls, LENGTH(calls));
}

static void small_collectives(struct rank *rank) {
    run_every_collective(rank, (size_t)rank->size);
}

static void large_collectives(struct rank *rank) {
    run_every_collective(rank, 3000);
}

static void on_owned_buffers(struct rank *rank) {
    const enum buffer_mode usual = options.buffer_mode;
    options.buffer_mode = BUFFERS_OWNED;
    run_every_collective(rank, 3000);
    options.buffer_mode = usual;
}

static void a_random_program(struct rank *rank) {
    batch_finish(batch_create_random(rank, memory_plain(rank->device), 8, 2048));
}

static int message(int from, int to) {
    return 1000 * from + to;
}

static void transfers_between_all(struct rank *rank) {
    int sent[TUTTI_MAX_NODE_RANKS], received[TUTTI_MAX_NODE_RANKS] = {0};
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < rank->size; peer++) {
        sent[peer] = message(rank->index, peer);
        CHECK_OK(tutti_send(rank->comm, &sent[peer], 1, TUTTI_I32, peer, NULL));
        CHECK_OK(tutti_recv(rank->comm, &received[peer], 1, TUTTI_I32, peer, NULL));
    }
    CHECK_OK(tutti_group_end());
    for (int peer = 0; peer < rank->size; peer++)
        CHECK(received[peer] == message(peer, rank->index));
}

static void a_ring_of_large_transfers(struct rank *rank) {
    const int step = 65, size = rank->size;
    const struct call calls[] = {
        {SEND, 100001, TUTTI_I32, .root = (rank->index + step) % size},
        {RECV, 100001, TUTTI_I32, .root = (rank->index + size - step) % size}};
    batch_run_group(rank, calls, LENGTH(calls));
}

static void requests_to_distant_ranks(struct rank *rank) {
    static const int steps[] = {1, 63, 64, 65};
    int sent[LENGTH(steps)], received[LENGTH(steps)] = {0};
    tutti_transfer transfers[2 * LENGTH(steps)];
    tutti_request *request;
    for (size_t i = 0; i < LENGTH(steps); i++) {
        const int to = (rank->index + steps[i]) % rank->size;
        const int from = (rank->index + rank->size - steps[i]) % rank->size;
        sent[i] = message(rank->index, to);
        transfers[2 * i] = (tutti_transfer){&sent[i], 1, TUTTI_I32, to, steps[i], true};
        transfers[2 * i + 1] = (tutti_transfer){&received[i], 1, TUTTI_I32, from, steps[i], false};
    }
    CHECK_OK(tutti_request_start(rank->comm, transfers, LENGTH(transfers), NULL, NULL, &request));
    CHECK_OK(tutti_request_wait(request));
    tutti_request_destroy(request);
    for (size_t i = 0; i < LENGTH(steps); i++)
        CHECK(received[i] == message(transfers[2 * i + 1].peer, rank->index));
}

/* Rank 1 sends only after rank 0 has had the message of rank 65, which it queued second. */
static void queues_of_ranks_64_apart(struct rank *rank) {
    int values[2] = {rank->index};
    if (rank->index == 0) {
        tutti_device *host;
        tutti_stream streams[2];
        CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
        for (int i = 0; i < 2; i++) {
            CHECK_OK(tutti_stream_create(host, &streams[i]));
            CHECK_OK(tutti_recv(rank->comm, &values[i], 1, TUTTI_I32, 1 + 64 * i, streams[i]));
        }
        CHECK_OK(tutti_stream_synchronize(host, streams[1]));
        rank_barrier(rank);
        CHECK_OK(tutti_comm_wait(rank->comm));
        CHECK(values[0] == 1 && values[1] == 65);
        for (int i = 0; i < 2; i++)
            tutti_stream_destroy(host, streams[i]);
        tutti_device_close(host);
        return;
    }
    if (rank->index == 65)
        CHECK_OK(tutti_send(rank->comm, values, 1, TUTTI_I32, 0, NULL));
    rank_barrier(rank);
    if (rank->index == 1)
        CHECK_OK(tutti_send(rank->comm, values, 1, TUTTI_I32, 0, NULL));
}

/* The first child turns the ranks round, and the second is as small as any. */
static void splits(struct rank *rank) {
    struct rank reversed = rank_split(rank, rank->index == 1 ? -1 : 0, -rank->index);
    if (reversed.comm)
        check_sum(reversed.comm, 1);
    rank_leave(&reversed);
    struct rank few = rank_split(rank, rank->index % 64, 0);
    check_sum(few.comm, 2);
    rank_leave(&few);
}

const struct test call_tests[] = {
    {"every collective, small", small_collectives, .flags = LIGHT},
    {"every collective, pipelined", large_collectives, .settings = PIPELINED},
    {"every collective, on owned buffers", on_owned_buffers, .settings = PIPELINED},
    {"a random program", a_random_program, .flags = LONG},
    {"transfers between all", transfers_between_all, .flags = LONG},
    {"a ring of large transfers", a_ring_of_large_transfers, .flags = LIGHT},
    {"requests", requests_to_distant_ranks, .flags = OWN_COMM | LIGHT},
    {"queues of ranks 64 apart", queues_of_ranks_64_apart, .applies = is_one_node},
    {"splits", splits, .flags = LIGHT},
    {0},
};
