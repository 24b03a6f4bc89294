/* The suite of several nodes, and what its tests share. It takes the conformance suite's options.
 */
#include <stdio.h>
#include <stdlib.h>

#include "nodes/suite.h"
#include "support/clock.h"
#include "support/cluster.h"

void take_place(const struct rank *rank) {
    const char digit[] = {((const char *)rank->data)[rank->index], '\0'};
    cluster_enter((int)strtol(digit, NULL, 16));
}

tutti_id id_from(const struct rank *rank, int maker) {
    tutti_id mine, all[TUTTI_MAX_NODE_RANKS];
    CHECK_OK(tutti_id_create(&mine));
    rank_allgather(rank, &mine, all, sizeof mine);
    return all[maker];
}

/* Gives how many ranks the line lists, and marks them with its node. */
static int read_node_line(const char *line, int node, int *node_of) {
    int count = 0;
    char *next = strstr(line, ", rank");
    CHECK(next);
    for (next = strchr(next + 2, ' '); *next != '\n'; next += *next == ',') {
        const long first = strtol(next, &next, 10);
        const long last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        for (long rank = first; rank <= last; rank++, count++)
            node_of[rank] = node;
    }
    return count;
}

void check_nodes(struct rank *rank, const char *places) {
    char text[16384], start[32];
    int node_of[TUTTI_MAX_NODE_RANKS] = {0}, listed = 0;
    rank_adopt(rank);
    CHECK(tutti_comm_describe(rank->comm, text, sizeof text) < sizeof text);
    for (int node = 0; snprintf(start, sizeof start, "\nnode %d: ", node), strstr(text, start);
         node++)
        listed += read_node_line(strstr(text, start), node, node_of);
    CHECK(listed == 0 || listed == rank->size);
    for (int a = 0; a < rank->size; a++)
        for (int b = 0; b < a; b++)
            CHECK_THAT((node_of[a] == node_of[b]) == (places[a] == places[b]),
                       "ranks %d and %d are wrongly placed in:\n%.900s", a, b, text);
    batch_run(rank, &(struct call){ALLREDUCE, 1000, .type = TUTTI_I32}, 1);
}

void await_failure(const struct rank *rank, tutti_status status, const char *words) {
    while (tutti_comm_status(rank->comm) == TUTTI_OK)
        clock_sleep_ms(1);
    CHECK_STATUS(tutti_comm_status(rank->comm), status);
    CHECK_ERROR_SAYS("%s", words);
}

void make_news(const struct rank *rank, int first) {
    if (rank->index == first) {
        clock_sleep_ms(350);
        CHECK_OK(tutti_send(rank->comm, &(char){0}, 1, TUTTI_U8, first + 1, NULL));
    }
    if (rank->index == first + 1)
        CHECK_OK(tutti_recv(rank->comm, &(char){0}, 1, TUTTI_U8, first, NULL));
}

int main(int argc, char **argv) {
    static const struct test *const tables[] = {meeting_tests,   parting_tests,   detour_tests,
                                                departure_tests, full_link_tests, NULL};
    if (cluster_ranks() < (int)strlen(TWELVE_NODES)) {
        fprintf(stderr, "run this inside tests/nodes/cluster, with 12 nodes\n");
        return 2;
    }
    return tests_main("nodes", tables, argc, argv);
}
