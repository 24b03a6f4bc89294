/* Calls, a buffer, a split and departures on more ranks than have counts for each peer. Run it
   inside a cluster of 3 nodes. */
#include <stdlib.h>

#include "nodes/forks.h"
#include "support/cluster.h"
#include "support/slow_network.h"
#include "support/test.h"

/* Ranks 0 to 2 and 64 to 66 would share their bits in a word. */
enum { SIZE = 64 + 3, NODES = 3 };

static int message(int from, int to) {
    return 1000 * from + to;
}

static void reductions(tutti_comm *comm, int rank) {
    int values[SIZE], share = 0;
    for (int i = 0; i < SIZE; i++)
        values[i] = message(rank, i);
    CHECK_OK(tutti_reduce_scatter(comm, values, &share, 1, TUTTI_I32, TUTTI_MAX, NULL));
    CHECK(share == message(SIZE - 1, rank));
    CHECK_OK(tutti_allreduce(comm, values, values, SIZE, TUTTI_I32, TUTTI_SUM, NULL));
    for (int i = 0; i < SIZE; i++)
        CHECK(values[i] == message(SIZE * (SIZE - 1) / 2, SIZE * i));
}

/* Every third share is empty, and the others lie in reverse order. */
static void variable_lengths(tutti_comm *comm, int rank) {
    size_t counts[SIZE], offsets[SIZE];
    int sent[SIZE], received[SIZE] = {0};
    for (int i = 0; i < SIZE; i++) {
        counts[i] = (rank + i) % 3 != 0;
        offsets[i] = (size_t)(SIZE - 1 - i);
        sent[offsets[i]] = message(rank, i);
    }
    CHECK_OK(
        tutti_alltoallv(comm, sent, counts, offsets, received, counts, offsets, TUTTI_I32, NULL));
    for (int i = 0; i < SIZE; i++) {
        CHECK(received[offsets[i]] == (counts[i] ? message(i, rank) : 0));
        counts[i] = 1;
    }
    CHECK_OK(tutti_allgatherv(comm, &rank, received, counts, offsets, TUTTI_I32, NULL));
    for (int i = 0; i < SIZE; i++)
        CHECK(received[offsets[i]] == i);
}

/* More peers than an alltoall serves at once. Every other rank works in place. */
static void alltoall(tutti_comm *comm, int rank) {
    int sent[SIZE], apart[SIZE] = {0}, *received = rank % 2 ? sent : apart;
    for (int peer = 0; peer < SIZE; peer++)
        sent[peer] = message(rank, peer);
    CHECK_OK(tutti_alltoall(comm, sent, received, 1, TUTTI_I32, NULL));
    for (int peer = 0; peer < SIZE; peer++)
        CHECK(received[peer] == message(peer, rank));
}

static void transfers(tutti_comm *comm, int rank) {
    int sent[SIZE], received[SIZE] = {0}, last = rank;
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < SIZE; peer++) {
        sent[peer] = message(rank, peer);
        CHECK_OK(tutti_send(comm, &sent[peer], 1, TUTTI_I32, peer, NULL));
        CHECK_OK(tutti_recv(comm, &received[peer], 1, TUTTI_I32, peer, NULL));
    }
    CHECK_OK(tutti_broadcast(comm, &last, &last, 1, TUTTI_I32, SIZE - 1, NULL));
    CHECK_OK(tutti_group_end());
    CHECK(last == SIZE - 1);
    for (int peer = 0; peer < SIZE; peer++)
        CHECK(received[peer] == message(peer, rank));
}

static void a_variable_buffer(tutti_comm *comm, int rank) {
    size_t counts[SIZE];
    tutti_buffer *buffer = NULL;
    for (int i = 0; i < SIZE; i++)
        counts[i] = (size_t)i + 1;
    CHECK_OK(tutti_buffer_create_variable(comm, counts, SIZE, TUTTI_U8, &buffer));
    CHECK_OK(tutti_buffer_upload(buffer, rank, counts, counts[rank]));
    tutti_buffer_destroy(buffer);
}

static void a_call_too_many(tutti_comm *comm) {
    if (tutti_comm_rank(comm) != 2) {
        CHECK_STATUS(tutti_barrier(comm, NULL), TUTTI_ERR_PEER_LOST);
        CHECK_ERROR_SAYS("call 3: rank 2 ");
        CHECK_ERROR_SAYS("destroyed its communicator, but");
    }
}

/* Its sender leaves. Counts by peer are of no use here, since ranks 2 and 66 share one. */
static void a_late_message(tutti_comm *comm, int rank) {
    int value = rank;
    if (rank == 2)
        CHECK_OK(tutti_send(comm, &value, 1, TUTTI_I32, 1, NULL));
    if (rank == 1) {
        slow_until_ms = clock_ms() + SLOW_DELAY_MS;
        CHECK_OK(tutti_recv(comm, &value, 1, TUTTI_I32, 2, NULL));
        CHECK(value == 2);
    }
}

static void take_part(tutti_comm *comm, int rank) {
    tutti_comm *child = NULL;
    reductions(comm, rank);
    variable_lengths(comm, rank);
    alltoall(comm, rank);
    transfers(comm, rank);
    a_variable_buffer(comm, rank);
    CHECK_OK(tutti_comm_split(comm, 0, -rank, NULL, &child));
    CHECK(tutti_comm_rank(child) == SIZE - 1 - rank);
    reductions(child, SIZE - 1 - rank);
    CHECK_OK(tutti_barrier(comm, NULL));
    a_call_too_many(child);
    tutti_comm_destroy(child);
    a_late_message(comm, rank);
}

static void be_rank(int rank, int size, const tutti_id *id) {
    tutti_comm *comm = NULL;
    cluster_enter(rank % NODES);
    slow_register();
    CHECK_OK(tutti_comm_create(id, rank, size, TUTTI_HOST, NULL, &comm));
    take_part(comm, rank);
    tutti_comm_destroy(comm);
}

int main(void) {
    CHECK(setenv("TUTTI_LOG", "off", 1) == 0);
    forks_run(SIZE, be_rank);
    return EXIT_SUCCESS;
}
