/* The failure suite, and what its tests share. It takes the conformance suite's options. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "failures/suite.h"
#include "support/cluster.h"
#include "support/gpu.h"
#include "support/layout.h"
#include "support/nccl_double.h"

const struct call small_sum = {ALLREDUCE, FEW, .type = TUTTI_F32},
                  large_sum = {ALLREDUCE, MANY, .type = TUTTI_F32},
                  recv_from_1 = {RECV, FEW, TUTTI_F32, .root = 1},
                  send_to_1 = {SEND, 4 << 20, TUTTI_F32, .root = 1},
                  recv_from_2 = {RECV, MANY, TUTTI_F32, .root = 2},
                  send_to_2 = {SEND, 4 << 20, TUTTI_F32, .root = 2};

bool on_nccl(void) {
    return options.on_nccl;
}

bool on_one_node(void) {
    return cluster_ranks() == 0;
}

bool on_default_route(void) {
    return on_one_node() && !getenv("TUTTI_TRANSPORTS");
}

bool may_run_ahead(const struct rank *rank, const struct call *own, const struct call *roots) {
    const bool from_root =
        own->collective == BROADCAST || own->collective == SCATTER || own->collective == SCATTERV;
    const bool is_polled = rank->device == TUTTI_HOST ? !on_default_route() : options.staged;
    return layout_only_sends(own, rank) || (from_root && is_polled && own == roots);
}

void make_two_barriers(const struct rank *rank) {
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    CHECK_OK(tutti_comm_wait(rank->comm));
}

void connect_pairs(struct rank *rank) {
    struct call calls[2 * TUTTI_MAX_NODE_RANKS];
    for (int i = 0; i < 2 * rank->size; i++)
        calls[i] = (struct call){i % 2 ? SEND : RECV, 1, TUTTI_I32, .root = i / 2};
    batch_run_group(rank, calls, 2 * (size_t)rank->size);
}

void finish_failed(const struct rank *rank, struct batch *batch) {
    fatal_check_sticky(rank, batch, tutti_comm_status(rank->comm));
    if (rank->device != TUTTI_HOST)
        gpu_stream_synchronize(rank->stream);
    if (options.on_nccl && options.platform == PLATFORM_SIM && nccl_double()->made > 0)
        nccl_double_await(&nccl_double()->aborted);
    batch_destroy(batch);
}

static void *abort_soon(void *comm) {
    clock_sleep_ms(PAUSE_MS);
    tutti_comm_abort(comm);
    return NULL;
}

tutti_status attempt_and_abort(const struct rank *rank, const struct batch *batch) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_soon, rank->comm) == 0);
    const tutti_status status = fatal_attempt(rank, batch);
    CHECK(pthread_join(thread, NULL) == 0);
    return status;
}

void hold_stream(void *semaphore) {
    while (sem_wait(semaphore) < 0)
        continue;
}

int main(int argc, char **argv) {
    static const struct test *const tables[] = {
        mismatch_tests, random_tests, timeout_tests,   abort_tests,  departure_tests,
#ifdef HAVE_CUDA
        stream_tests,   nccl_tests,
#endif
        stop_tests,     death_tests,  late_peer_tests, plugin_tests, rerouting_tests, link_tests,
        mixed_tests,    NULL};
    return tests_main("failures", tables, argc, argv);
}
