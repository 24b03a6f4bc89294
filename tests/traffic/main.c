/* What calls send between simulated GPUs, and in how many rounds, with the default settings. Speed
   on a shared GPU shows neither, and on separate GPUs they decide it. */
#include <stdio.h>

#include "support/batch.h"
#include "support/cusim.h"
#include "support/experts_case.h"
#include "traffic/machines.h"

enum { KIB = 1 << 10, SMALL = KIB, LARGE = 1536 * KIB };

struct traffic {
    double most, total; /* bytes that a GPU sent, over those of the call's longer buffer */
    unsigned rounds;
};

/* Each process has counted for its own kernels, whose loads make other GPUs send. */
static struct traffic add_up(struct rank *rank, struct cusim_traffic mine, size_t bytes) {
    struct cusim_traffic all[CUSIM_MOST_GPUS];
    struct traffic traffic = {0};
    rank_allgather(rank, &mine, all, sizeof mine);
    for (int gpu = 0; gpu < CUSIM_MOST_GPUS; gpu++) {
        double sent = 0;
        for (int process = 0; process < rank->size; process++)
            sent += (double)all[process].sent[gpu] / (double)bytes;
        traffic.most = sent > traffic.most ? sent : traffic.most;
        traffic.total += sent;
    }
    for (int process = 0; process < rank->size; process++)
        traffic.rounds =
            all[process].rounds > traffic.rounds ? all[process].rounds : traffic.rounds;
    return traffic;
}

/* The result is checked too, so that a call cannot save bytes by being wrong. */
static struct traffic traffic_of(struct rank *rank, enum collective_id id, size_t bytes) {
    const bool in_shares =
        collective_specs[id].shared_out[SENDING] || collective_specs[id].shared_out[RECEIVING];
    const struct call call = {id, bytes / sizeof(int32_t) / (in_shares ? (size_t)rank->size : 1),
                              .type = TUTTI_I32};
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &call, 1);
    CUSIM(cusim_traffic_start)();
    batch_issue_all(batch, rank->stream);
    CHECK_OK(tutti_comm_wait(rank->comm));
    const struct traffic traffic = add_up(rank, CUSIM(cusim_traffic_stop)(), bytes);
    batch_verify(batch);
    batch_destroy(batch);
    if (rank->index == 0)
        printf("%s of %zu KiB, %s, %d ranks: a GPU sends at most %.3f buffers, in %u round(s)\n",
               collective_specs[id].name, bytes / KIB,
               options.buffer_mode == BUFFERS_OWNED ? "owned" : "plain", rank->size, traffic.most,
               traffic.rounds);
    return traffic;
}

/* No algorithm can send less in all, so a count that missed some accesses fails too. */
static void check_bytes(struct traffic traffic, enum collective_id id, double least_in_all,
                        double each) {
    CHECK_THAT(traffic.total >= least_in_all * 0.999, "%s: only %.3f buffers were seen",
               collective_specs[id].name, traffic.total);
    CHECK_THAT(traffic.most <= 1.05 * each, "%s: a GPU sent %.3f buffers, where %.3f would do",
               collective_specs[id].name, traffic.most, each);
}

static void check_allreduces(struct rank *rank, enum buffer_mode mode) {
    options.buffer_mode = mode;
    const double peers = rank->size - 1;
    const struct traffic small = traffic_of(rank, ALLREDUCE, SMALL),
                         large = traffic_of(rank, ALLREDUCE, LARGE);
    CHECK_THAT(small.rounds == 1, "a small allreduce took %u rounds", small.rounds);
    CHECK_THAT(small.most < 1.1 * peers, "a small allreduce sent %.3f buffers", small.most);
    check_bytes(large, ALLREDUCE, 2 * peers, 2 * peers / rank->size);
    /* So few bytes need a reduce-scatter and then an allgather, and the count must see both. */
    CHECK(rank->size == 2 || large.rounds >= 2);
}

static void allreduces(struct rank *rank) {
    check_allreduces(rank, BUFFERS_PLAIN);
    check_allreduces(rank, BUFFERS_OWNED);
}

static void other_collectives(struct rank *rank) {
    const double peers = rank->size - 1;
    static const enum collective_id spread[] = {ALLGATHER, REDUCE_SCATTER, ALLTOALL};
    for (size_t i = 0; i < LENGTH(spread); i++)
        check_bytes(traffic_of(rank, spread[i], LARGE), spread[i], peers, peers / rank->size);
    check_bytes(traffic_of(rank, BROADCAST, LARGE), BROADCAST, peers, 1);
}

/* Only the sums travel, so a norm sends what an allreduce does. The conformance suite checks its
   results. */
static void norms(struct rank *rank) {
    enum { WIDTH = 4096, ROW = 2 * WIDTH };
    struct memory memory = memory_create(memory_plain(rank->device), 2 * LARGE + ROW);
    unsigned char *x = memory.address, *residual = x + LARGE, *weight = residual + LARGE;
    memory_fill(&memory, 0);
    for (size_t bytes = ROW; bytes <= LARGE; bytes += LARGE - ROW) {
        CUSIM(cusim_traffic_start)();
        CHECK_OK(tutti_allreduce_rms_norm(rank->comm, x, residual, weight, residual, x, bytes / ROW,
                                          WIDTH, TUTTI_BF16, NULL, rank->stream));
        CHECK_OK(tutti_comm_wait(rank->comm));
        const struct traffic traffic = add_up(rank, CUSIM(cusim_traffic_stop)(), bytes);
        if (bytes == ROW)
            CHECK_THAT(traffic.rounds == 1, "a norm of one row took %u rounds", traffic.rounds);
        else
            check_bytes(traffic, ALLREDUCE, 2.0 * (rank->size - 1),
                        2.0 * (rank->size - 1) / rank->size);
    }
    memory_destroy(&memory);
}

/* A token crosses to a rank once, and comes back from it once, whatever it chose there. */
static void experts(struct rank *rank) {
    enum { WIDTH = 7168, ROW = 2 * WIDTH };
    struct experts_case own = experts_case_create(
        rank, (struct experts_case){8, WIDTH, 256 / (size_t)rank->size, 8, 1, .type = TUTTI_BF16,
                                    .is_even = true, .is_skewed = rank->size == 4});
    for (int back = 0; back < 2; back++) {
        CUSIM(cusim_traffic_start)();
        CHECK_OK(back ? experts_case_combine(&own, rank->stream)
                      : experts_case_dispatch(&own, false, rank->stream));
        CHECK_OK(tutti_comm_wait(rank->comm));
        const double sent = add_up(rank, CUSIM(cusim_traffic_stop)(), own.crossings * ROW).total;
        if (rank->index == 0)
            printf("%s, %d ranks: %.3f copies of a token for each rank that it needs\n",
                   back ? "combine" : "dispatch", rank->size, sent);
        CHECK_THAT(sent >= 1 && sent <= 1.05, "%.3f copies were sent", sent);
    }
    experts_case_verify(&own, ARRAY_ROWS, ARRAY_Y);
    experts_case_destroy(&own);
}

/* Every GPU gives the switch its buffer, and then its share of the result. */
static void through_the_switch(struct rank *rank) {
    check_bytes(traffic_of(rank, ALLREDUCE, LARGE), ALLREDUCE, rank->size + 1,
                1 + 1.0 / rank->size);
}

#define CALM "CUSIM_DELAY_US=0"

enum { FRESH = SIM_ONLY | OWN_PROCESSES };

static const struct test tests[] = {
    {"allreduces", allreduces, 2, FRESH, .settings = CALM},
    {"allreduces", allreduces, 4, FRESH, .settings = CALM},
    {"allreduces", allreduces, 3, FRESH | LONG, .settings = CALM},
    {"allreduces", allreduces, 8, FRESH | LONG, .settings = CALM},
    {"norms", norms, 4, FRESH, .settings = CALM},
    {"experts", experts, 4, FRESH, .settings = CALM},
    {"experts", experts, 2, FRESH | LONG, .settings = CALM},
    {"experts", experts, 8, FRESH | LONG, .settings = CALM},
    {"other collectives", other_collectives, 4, FRESH, .settings = CALM},
    {"other collectives", other_collectives, 8, FRESH | LONG, .settings = CALM},
    {"through the switch", through_the_switch, 4, FRESH | LONG,
     .settings = CALM " CUSIM_MULTICAST=on TUTTI_TRANSPORTS=multicast"},
    {0},
};

int main(int argc, char **argv) {
    return tests_main("link-traffic", (const struct test *const[]){tests, machine_tests, NULL},
                      argc, argv);
}
