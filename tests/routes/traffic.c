/* What a collective puts on the links of the cluster's nodes, by their interfaces' counters. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "support/batch.h"
#include "support/cluster.h"
#include "support/test.h"

enum { BYTES = 64 << 20, FLOATS = BYTES / sizeof(float) };

struct load {
    struct call call;
    size_t least[3]; /* that each node must send */
    size_t margin;   /* for headers, acknowledgements and labels */
};

struct counters {
    size_t sent, received;
};

static size_t read_counter(const char *path) {
    char line[32];
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(line, sizeof line, file));
    fclose(file);
    return strtoull(line, NULL, 10);
}

static struct counters read_counters(const struct rank *rank) {
    rank_barrier(rank);
    const struct counters counters = {read_counter("/sys/class/net/eth0/statistics/tx_bytes"),
                                      read_counter("/sys/class/net/eth0/statistics/rx_bytes")};
    rank_barrier(rank);
    return counters;
}

static void crosses(struct rank *rank) {
    const struct load *load = rank->data;
    const int node = cluster_node_of(rank->index);
    const size_t least = load->least[node];
    const size_t busiest = MAX(MAX(load->least[0], load->least[1]), load->least[2]);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &load->call, 1);
    const struct counters before = read_counters(rank);
    batch_issue_all(batch, rank->stream);
    CHECK_OK(tutti_comm_wait(rank->comm));
    const struct counters after = read_counters(rank);
    const size_t sent = after.sent - before.sent, received = after.received - before.received;
    if (least > 0 && (rank->index == 0 || node != cluster_node_of(rank->index - 1)))
        printf("node %d sent %zu bytes, %.4f times the least, and received %zu\n", node, sent,
               (double)sent / (double)least, received);
    fflush(stdout);
    CHECK_THAT(sent >= least && sent <= least + load->margin,
               "node %d sent %zu bytes; the least is %zu", node, sent, least);
    CHECK_THAT(received <= busiest + load->margin, "node %d received %zu bytes", node, received);
    batch_verify(batch);
    batch_destroy(batch);
}

/* For two ranks on each node, of which rank 0 is on the first. In the smaller calls a few repeated
   packets weigh more, and the fault to catch would double the bytes. */
static const struct load
    allreduce = {{ALLREDUCE, FLOATS, .type = TUTTI_F32}, {BYTES, BYTES}, BYTES / 20},
    broadcast = {{BROADCAST, FLOATS / 8, .type = TUTTI_F32}, {BYTES / 8, 0}, BYTES / 64},
    allgather = {{ALLGATHER, FLOATS / 32, .type = TUTTI_F32}, {BYTES / 16, BYTES / 16}, BYTES / 64},
    reduce_scatter = {
        {REDUCE_SCATTER, FLOATS / 32, .type = TUTTI_F32}, {BYTES / 16, BYTES / 16}, BYTES / 64};

/* With the ranks in blocks. BF16 has three ranks on each node, and its partial sums are F32. */
enum { BUFFER = 24 << 20 };
static const struct load exact_on_two = {{ALLREDUCE, BUFFER / 4, .type = TUTTI_F32},
                                         {BUFFER, BUFFER},
                                         BUFFER / 20},
                         exact_on_three = {{ALLREDUCE, BUFFER / 4, .type = TUTTI_F32},
                                           {2 * (size_t)BUFFER, BUFFER, BUFFER},
                                           BUFFER / 20},
                         exact_bf16 = {{ALLREDUCE, BUFFER / 8, .type = TUTTI_BF16},
                                       {BUFFER / 2, BUFFER / 4},
                                       BUFFER / 20},
                         exact_scatter = {{REDUCE_SCATTER, BUFFER / 24, .type = TUTTI_F32},
                                          {BUFFER, BUFFER / 2},
                                          BUFFER / 20};

#define EXACT(layout, name, ranks, load)                                                           \
    {                                                                                              \
        "exact on " layout ": " name, crosses, ranks, .settings = "TUTTI_DETERMINISTIC=on",        \
                                                      .data = &(load)                              \
    }

static const struct test traffic_tests[] = {
    {"allreduce of 64 MiB", crosses, 4, .data = &allreduce},
    {"broadcast of 8 MiB", crosses, 4, .data = &broadcast},
    {"allgather of 8 MiB", crosses, 4, .data = &allgather},
    {"reduce-scatter of 8 MiB", crosses, 4, .data = &reduce_scatter},
    EXACT("2+2", "allreduce", 4, exact_on_two),
    EXACT("2+2+2", "allreduce", 6, exact_on_three),
    EXACT("3+3", "allreduce of BF16", 6, exact_bf16),
    EXACT("3+3", "reduce-scatter", 6, exact_scatter),
    {0},
};

int main(int argc, char **argv) {
    static const struct test *const tables[] = {traffic_tests, NULL};
    return tests_main("traffic", tables, argc, argv);
}
