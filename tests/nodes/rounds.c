/* Counts the rounds and messages of host collectives on nodes of two ranks, up to as many nodes as
   the cluster has, prints them, and checks how they grow.

   The transport is a mailbox for each pair of ranks, which takes short sends as MPI does. A
   message's round is one more than the latest that its node had received when it was sent. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include <tutti/transport.h>

#include "nodes/forks.h"
#include "support/call.h"
#include "support/test.h"

enum { NODE_RANKS = 2, MOST_NODES = 64, MOST_RANKS = NODE_RANKS * MOST_NODES };
enum { MAILBOX_BYTES = 62 << 10, FLOATS = 16 };

/* With L for the base-2 logarithm of the nodes, rounded up. */
static const struct row {
    enum collective_id collective;
    unsigned count;
    int most_rounds; /* in multiples of L, as are the messages of the busiest node */
} rows[] = {{BARRIER, 0, 1},        {ALLREDUCE, FLOATS, 1},      {BROADCAST, FLOATS, 1},
            {REDUCE, FLOATS, 1},    {GATHER, FLOATS, 1},         {SCATTER, FLOATS, 1},
            {ALLGATHER, FLOATS, 1}, {REDUCE_SCATTER, FLOATS, 1}, {ALLTOALL, FLOATS, 1},
            {ALLREDUCE, 4096, 2}};

struct mailbox {
    atomic_size_t bytes; /* 0 while it is empty */
    int round;
    char data[MAILBOX_BYTES];
};

struct counts {
    atomic_int round, sent, received;
};

static struct shared {
    pthread_barrier_t barrier;
    struct counts counts[LENGTH(rows)][MOST_NODES];
    struct mailbox mailboxes[MOST_RANKS][MOST_RANKS];
} * shared;

static int own_rank;
static struct counts *own_node;

static tutti_status open_mailboxes(void *context, const tutti_services *services, void **state) {
    *state = shared;
    return TUTTI_OK;
}

static void close_mailboxes(void *state) {}

static tutti_status put(tutti_move *move) {
    struct mailbox *mailbox = &shared->mailboxes[own_rank][move->peer];
    if (move->own.count == 0)
        move->own.count = (size_t)own_node->round + 1;
    if (mailbox->bytes > 0)
        return TUTTI_IN_PROGRESS;
    memcpy(mailbox->data, move->data, move->bytes);
    mailbox->round = (int)move->own.count;
    mailbox->bytes = move->bytes;
    own_node->sent++;
    return TUTTI_OK;
}

static tutti_status take(tutti_move *move) {
    struct mailbox *mailbox = &shared->mailboxes[move->peer][own_rank];
    if (mailbox->bytes == 0)
        return TUTTI_IN_PROGRESS;
    CHECK(mailbox->bytes <= move->bytes);
    memcpy(move->data, mailbox->data, mailbox->bytes);
    own_node->round = MAX(own_node->round, mailbox->round);
    mailbox->bytes = 0;
    own_node->received++;
    return TUTTI_OK;
}

static tutti_status advance(void *state, tutti_move *move) {
    CHECK(move->channel == 0 && move->bytes <= MAILBOX_BYTES);
    return move->sends ? put(move) : take(move);
}

static const tutti_transport mailboxes = {
    TUTTI_TRANSPORT_INIT,        .flags = TUTTI_TRANSPORT_SHORT_SENDS,
    .name = "mailboxes",         .open = open_mailboxes,
    .close = close_mailboxes,    .advance = advance,
    .piece_bytes = MAILBOX_BYTES};

static void make_calls(int index, int size, const tutti_id *id) {
    static float send[4096], recv[LENGTH(send)];
    struct rank rank = {index, size, .device = TUTTI_HOST};
    own_rank = index;
    cluster_enter(index / NODE_RANKS);
    CHECK_OK(tutti_comm_create(id, index, size, TUTTI_HOST, NULL, &rank.comm));
    for (size_t i = 0; i < LENGTH(send); i++)
        send[i] = 1;
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const struct call call = {rows[i].collective, rows[i].count, .type = TUTTI_F32};
        own_node = &shared->counts[i][index / NODE_RANKS];
        CHECK_OK(call_issue(&call, &rank, send, recv, NULL));
        CHECK(call.collective != ALLREDUCE || recv[call.count - 1] == (float)size);
        pthread_barrier_wait(&shared->barrier);
    }
    tutti_comm_destroy(rank.comm);
}

static void report(const struct row *row, const struct counts *counts, int nodes) {
    int rounds = 0, busiest = 0, all = 0, logarithm = 0;
    while (1 << logarithm < nodes)
        logarithm++;
    for (const struct counts *node = counts; node < counts + nodes; node++) {
        rounds = MAX(rounds, node->round);
        busiest = MAX(busiest, MAX(node->sent, node->received));
        all += node->sent;
    }
    printf("%5d %-14s %6zu %6d %12d %8d\n", nodes, collective_specs[row->collective].name,
           row->count * sizeof(float), rounds, busiest, all);
    fflush(stdout);
    CHECK(rounds > 0 && rounds <= row->most_rounds * logarithm);
    CHECK(busiest >= logarithm && busiest <= row->most_rounds * logarithm);
    CHECK(all == (collective_is_rooted(row->collective) ? nodes - 1 : nodes * busiest));
}

static void run_job(int nodes) {
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_barrier_init(&shared->barrier, &between_processes,
                               (unsigned)(nodes * NODE_RANKS)) == 0);
    memset(shared->counts, 0, sizeof shared->counts);
    forks_run(nodes * NODE_RANKS, make_calls);
    for (size_t i = 0; i < LENGTH(rows); i++)
        report(&rows[i], shared->counts[i], nodes);
}

int main(void) {
    static const int nodes[] = {2, 3, 4, 7, 8, 12, 16, 32, 47, MOST_NODES};
    CHECK_THAT(cluster_ranks() >= 2, "run this inside tests/nodes/cluster, with a 1 for each node");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(shared != MAP_FAILED);
    CHECK_OK(tutti_transport_register(&mailboxes));
    printf("nodes call            bytes rounds busiest node messages\n");
    for (size_t i = 0; i < LENGTH(nodes) && nodes[i] <= cluster_ranks(); i++)
        run_job(nodes[i]);
    return EXIT_SUCCESS;
}
