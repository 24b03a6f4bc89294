/* What a collective puts on the link between two of the cluster's nodes, by the interface's
 * counter. */
#include <stdio.h>
#include <stdlib.h>

#include "support/batch.h"
#include "support/cluster.h"
#include "support/test.h"

enum { BYTES = 64 << 20, FLOATS = BYTES / sizeof(float) };

struct load {
    struct call call;
    size_t least[2]; /* that each node must send */
    size_t margin;   /* for headers, acknowledgements and labels */
};

static size_t bytes_sent(const struct rank *rank) {
    char line[32];
    rank_barrier(rank);
    FILE *file = fopen("/sys/class/net/eth0/statistics/tx_bytes", "r");
    CHECK(file && fgets(line, sizeof line, file));
    fclose(file);
    rank_barrier(rank);
    return strtoull(line, NULL, 10);
}

static void crosses_once(struct rank *rank) {
    const struct load *load = rank->data;
    const int node = cluster_node_of(rank->index);
    const size_t least = load->least[node];
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &load->call, 1);
    const size_t before = bytes_sent(rank);
    batch_issue_all(batch, rank->stream);
    const size_t sent = bytes_sent(rank) - before;
    if (least > 0 && (rank->index == 0 || rank->index == rank->size - 1))
        printf("node %d sent %zu bytes, %.4f times the least\n", node, sent,
               (double)sent / (double)least);
    fflush(stdout);
    CHECK_THAT(sent >= least && sent <= least + load->margin,
               "node %d sent %zu bytes; the least is %zu", node, sent, least);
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

static const struct test traffic_tests[] = {
    {"allreduce of 64 MiB", crosses_once, 4, .data = &allreduce},
    {"broadcast of 8 MiB", crosses_once, 4, .data = &broadcast},
    {"allgather of 8 MiB", crosses_once, 4, .data = &allgather},
    {"reduce-scatter of 8 MiB", crosses_once, 4, .data = &reduce_scatter},
    {0},
};

int main(int argc, char **argv) {
    static const struct test *const tables[] = {traffic_tests, NULL};
    return tests_main("traffic", tables, argc, argv);
}
