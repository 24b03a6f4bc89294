/* Mismatches that are drawn from the seed: a route, a call, a way in which one rank's differs, and
   for each rank whether it replays a graph. --calls gives their number. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "faults/suite.h"
#include "support/clock.h"
#include "support/cluster.h"
#include "support/layout.h"
#include "support/random.h"
#ifdef HAVE_CUDA
#include "support/graph.h"
#endif

enum { MOST_RANKS = 4, MOST_ROUTES = 12 };

struct route {
    const char *transports;
    bool captures;
};

static bool has_plugin(const char *name) {
    const char *plugins = getenv("TUTTI_PLUGINS");
    return plugins && strstr(plugins, name);
}

/* Every route that this run has the means for. */
static size_t list_routes(const struct rank *rank, struct route *routes) {
    const bool on_gpu = rank->device != TUTTI_HOST, has_nodes = cluster_node_of(rank->size - 1) > 0;
    const struct {
        struct route route;
        bool exists;
    } all[] = {
        {{"shm", false}, !on_gpu && !has_nodes},
        {{"cuda_ipc", true}, on_gpu && !has_nodes},
        {{"multicast", true}, on_gpu && !has_nodes && getenv("CUSIM_MULTICAST")},
        {{"nccl", true}, on_gpu && options.on_nccl},
        {{"cuda_ipc,nccl", true}, on_gpu && options.on_nccl && has_nodes},
        {{"gpu-socket", true}, on_gpu && has_plugin("gpu-socket")},
        {{"cuda_ipc,gpu-socket", true}, on_gpu && has_plugin("gpu-socket") && has_nodes},
        {{"socket", false}, has_plugin("libsocket")},
        {{"shm,cuda_ipc,socket", false}, has_plugin("libsocket") && has_nodes},
        {{"mpi", false}, mpi_launcher},
        {{"shm,cuda_ipc,mpi", false}, mpi_launcher && has_nodes},
    };
    /* A real NCCL is slow to start, so its runs are all its own. */
    const bool only_nccl = options.platform == PLATFORM_CUDA && options.on_nccl;
    size_t count = 0;
    for (size_t i = 0; i < LENGTH(all); i++)
        if (all[i].exists && (!only_nccl || strstr(all[i].route.transports, "nccl")))
            routes[count++] = all[i].route;
    CHECK(count > 0);
    return count;
}

enum difference { COUNT, NO_ELEMENTS, TYPE, OPERATION, COMPOSED, ROOT, COLLECTIVE, DIFFERENCES };

struct mismatch {
    struct call usual, odd;
    size_t lengths[2][MOST_RANKS * MOST_RANKS];
    int odd_rank;
    int other_end; /* of a pair whose ends differ, or -1 */
};

static bool applies(enum difference difference, enum collective_id id) {
    switch (difference) {
    case OPERATION:
    case COMPOSED: return collectives[id].reduces;
    case ROOT: return collective_is_rooted(id);
    case COLLECTIVE: return id != SEND;
    default: return id != BARRIER;
    }
}

static size_t other_count(uint64_t *random, size_t count, enum difference difference) {
    if (difference == NO_ELEMENTS)
        return count ? 0 : 4;
    return random_one_in(random, 2) ? count + 1 : count + 1 + random_below(random, 40000);
}

static void change_count(struct mismatch *mismatch, struct rank *rank, enum difference difference) {
    uint64_t *random = &rank->shared_random;
    const enum collective_id id = mismatch->odd.collective;
    size_t index = random_below(random, (size_t)rank->size);
    if (id == ALLTOALLV) {
        const int peer = (mismatch->odd_rank + 1 + (int)index % (rank->size - 1)) % rank->size;
        index = (size_t)(random_one_in(random, 2) ? mismatch->odd_rank * rank->size + peer
                                                  : peer * rank->size + mismatch->odd_rank);
        mismatch->other_end = peer;
    }
    size_t *count = collectives[id].variable ? &mismatch->lengths[1][index] : &mismatch->odd.count;
    *count = other_count(random, *count, difference);
}

static void draw(struct mismatch *mismatch, struct rank *rank) {
    uint64_t *random = &rank->shared_random;
    const enum collective_id id = random_below(random, COLLECTIVE_COUNT + 1);
    const size_t count = 1 + call_random_count(random, 20000);
    enum difference difference;
    while (!applies(difference = random_below(random, DIFFERENCES), id))
        continue;
    for (size_t i = 0; i < LENGTH(mismatch->lengths[0]); i++)
        mismatch->lengths[0][i] = mismatch->lengths[1][i] =
            random_one_in(random, 4) ? 0 : 1 + random_below(random, count);
    struct call *usual = &mismatch->usual, *odd = &mismatch->odd;
    *usual = (struct call){id, count, TUTTI_I32, .lengths = mismatch->lengths[0]};
    usual->root = (int)random_below(random, (size_t)rank->size);
    *odd = *usual;
    odd->lengths = mismatch->lengths[1];
    mismatch->odd_rank = (int)random_below(random, (size_t)rank->size);
    mismatch->other_end = id == SEND ? (mismatch->odd_rank + 1) % rank->size : -1;
    switch (difference) {
    case TYPE: odd->type = random_one_in(random, 2) ? TUTTI_F32 : TUTTI_I64; break;
    case OPERATION: odd->op = TUTTI_MAX; break;
    case COMPOSED: odd->op = TUTTI_BXOR; break;
    case ROOT: odd->root = (usual->root + 1) % rank->size; break;
    case COLLECTIVE:
        odd->collective = (id + 1 + random_below(random, COLLECTIVE_COUNT - 1)) % COLLECTIVE_COUNT;
        break;
    default: change_count(mismatch, rank, difference);
    }
    if (id == SEND) {
        *(random_one_in(random, 2) ? &usual->collective : &odd->collective) = RECV;
        usual->root = mismatch->odd_rank;
        odd->root = mismatch->other_end;
    }
}

/* In a capture, NCCL's first connections would keep the ranks from launching at all. */
static void connect_ranks(struct rank *rank, const struct mismatch *mismatch) {
    struct call calls[2 * MOST_RANKS] = {
        {ALLTOALL, 1, .type = TUTTI_I32}, mismatch->usual, mismatch->odd};
    batch_run(rank, calls, mismatch->usual.collective < SEND ? 3 : 1);
    for (int i = 0; i < 2 * rank->size; i++)
        calls[i] = (struct call){i % 2 ? SEND : RECV, 1, TUTTI_I32, .root = i / 2};
    if (mismatch->usual.collective >= SEND)
        batch_run_group(rank, calls, 2 * (size_t)rank->size);
}

/* Gives the call's outcome, as a caller may take it. */
static tutti_status attempt(const struct rank *rank, const struct batch *batch, bool makes_call,
                            bool replays, int64_t *start_ms) {
#ifdef HAVE_CUDA
    CUgraphExec graph = makes_call && replays ? capture(batch, rank->stream) : NULL;
#endif
    rank_barrier(rank);
    *start_ms = clock_ms();
#ifdef HAVE_CUDA
    if (graph) {
        GPU(cuGraphLaunch(graph, rank->stream));
        GPU(cuStreamSynchronize(rank->stream));
        const tutti_status status = tutti_comm_status(rank->comm);
        GPU(cuGraphExecDestroy(graph));
        return status;
    }
#endif
    return makes_call ? fatal_attempt(rank, batch) : TUTTI_OK;
}

/* Gives the milliseconds until this rank had the names. */
static int64_t run_one(struct rank *rank, const struct route *route) {
    struct mismatch mismatch;
    tutti_config config = rank_config();
    int64_t start_ms = 0;
    draw(&mismatch, rank);
    const bool replays = route->captures && random_one_in(&rank->shared_random, 2) &&
                         !random_one_in(&rank->own_random, 4);
    const struct call *own = rank->index == mismatch.odd_rank ? &mismatch.odd : &mismatch.usual;
    const bool makes_call =
        own->collective < SEND || own == &mismatch.odd || rank->index == mismatch.other_end;
    config.transports = route->transports;
    CHECK_OK(rank_try_join(rank, &config));
    connect_ranks(rank, &mismatch);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), own, 1);

    const tutti_status status = attempt(rank, batch, makes_call, replays, &start_ms);
    const bool receives = makes_call && own->collective != SEND && !layout_only_sends(own, rank);
    CHECK_THAT(status == TUTTI_ERR_MISMATCH || (status == TUTTI_OK && !receives),
               "on %s, %s gave %s; rank %d differs", route->transports, call_text(own),
               tutti_status_name(status), mismatch.odd_rank);
    expect_blame(rank, TUTTI_ERR_MISMATCH,
                 1U << mismatch.odd_rank | (mismatch.other_end < 0 ? 0 : 1U << mismatch.other_end));
    const int64_t taken_ms = clock_ms() - start_ms;
    rank_leave(rank);
    batch_destroy(batch);
    return taken_ms;
}

static void drawn_mismatches(struct rank *rank) {
    struct route routes[MOST_ROUTES];
    const size_t route_count = list_routes(rank, routes);
    int64_t longest_ms = 0, all[MOST_RANKS];
    for (int run = 0; run < options.random_calls; run++) {
        const int64_t taken_ms =
            run_one(rank, &routes[random_below(&rank->shared_random, route_count)]);
        longest_ms = taken_ms > longest_ms ? taken_ms : longest_ms;
    }
    rank_allgather(rank, &longest_ms, all, sizeof longest_ms);
    for (int i = 0; i < rank->size; i++)
        longest_ms = all[i] > longest_ms ? all[i] : longest_ms;
    if (rank->index == 0)
        printf("%d mismatches on %zu routes were named within %lld ms\n", options.random_calls,
               route_count, (long long)longest_ms);
    fflush(stdout);
}

int main(int argc, char **argv) {
    static const struct test tests[] = {
        {"drawn mismatches", drawn_mismatches, MOST_RANKS, NO_COMM, .settings = QUIET}, {0}};
    return tests_main("drawn", (const struct test *const[]){tests, NULL}, argc, argv);
}
