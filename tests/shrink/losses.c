/* Shrinks that go the same way on one node and on several. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "shrink/suite.h"
#include "support/clock.h"
#include "support/worker.h"

enum { OWNED_COUNT = 1000 };

static int list_victims(const struct rank *rank, int *list) {
    int count = 0;
    for (int index = rank->size - 1; index >= 0; index--)
        if (((const struct scenario *)rank->data)->victims & RANK(index))
            list[count++] = index;
    return count;
}

/* The parent's call is left unmatched, so its messages are still about when the successor's go. */
void victims_are_killed(struct rank *rank) {
    int32_t values[OWNED_COUNT], kept[OWNED_COUNT];
    tutti_buffer *owned;
    if (!process_may_signal())
        return;
    struct rank survivors = join_scenario(rank);
    struct batch *doomed = fatal_prepare(rank, &(struct call){ALLREDUCE, 1000, .type = TUTTI_I32});
    for (int i = 0; i < OWNED_COUNT; i++)
        values[i] = i * (rank->index + 1);
    CHECK_OK(tutti_buffer_create(rank->comm, OWNED_COUNT, TUTTI_I32, &owned));
    CHECK_OK(tutti_buffer_upload(owned, rank->index, values, OWNED_COUNT));
    rank_barrier(rank);
    if (is_victim(rank))
        worker_die();
    CHECK(tutti_status_is_fatal(fatal_attempt(rank, doomed)));
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm));

    tutti_comm *second;
    CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &second), TUTTI_ERR_USAGE);
    CHECK(!second);
    batch_destroy(doomed);
    rank_leave(rank);
    CHECK_OK(tutti_buffer_download(owned, rank->index, kept, OWNED_COUNT));
    for (int i = 0; i < OWNED_COUNT; i++)
        CHECK(kept[i] == values[i]);
    tutti_buffer_destroy(owned);
    check_successor(&survivors);
}

/* The second victim has come to the shrink, and dies while it still waits for the last rank. The
   chaos test covers the later moments. */
void killed_during_the_shrink(struct rank *rank) {
    const struct scenario *scenario = rank->data;
    tutti_config config = rank_config();
    config.nonblocking = true;
    if (!process_may_signal())
        return;
    struct rank survivors = join_scenario(rank);
    struct rank second = rank_subset(rank, !(scenario->victims & RANK(rank->index)), 0);
    if (scenario->victims & RANK(rank->index))
        worker_die();
    const bool is_last = second.index == second.size - 1;
    if (!is_last)
        CHECK(tutti_comm_shrink(rank->comm, NULL, 0, &config, &survivors.comm) ==
              TUTTI_IN_PROGRESS);
    if (is_victim(rank)) {
        clock_sleep_ms(50);
        worker_announce_death();
    }
    rank_barrier(&second);
    if (is_victim(rank))
        kill(getpid(), SIGKILL);
    if (is_last)
        CHECK(tutti_comm_shrink(rank->comm, NULL, 0, &config, &survivors.comm) ==
              TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_comm_wait(survivors.comm));
    /* If it was slow to die, it is in the successor, which then needs a shrink of its own. */
    if (tutti_comm_size(survivors.comm) > survivors.size) {
        tutti_comm *first = survivors.comm;
        await_failure(&survivors);
        CHECK(tutti_comm_shrink(first, NULL, 0, NULL, &survivors.comm) == TUTTI_IN_PROGRESS);
        CHECK_OK(tutti_comm_wait(survivors.comm));
        tutti_comm_destroy(first);
    }
    check_successor(&survivors);
}

/* The victims take no part, and the parent goes on working until the survivors leave it. */
void victims_are_listed(struct rank *rank) {
    int list[TUTTI_MAX_NODE_RANKS];
    const int count = list_victims(rank, list);
    struct rank survivors = join_scenario(rank);
    for (int repeat = 0; repeat < 2; repeat++) {
        if (!is_victim(rank)) {
            CHECK_OK(tutti_comm_shrink(rank->comm, list, count, NULL, &survivors.comm));
            check_successor(&survivors);
        }
        batch_run(rank, &(struct call){ALLREDUCE, 100, .type = TUTTI_I32}, 1);
    }
    if (!is_victim(rank))
        rank_leave(rank);
    rank_barrier(rank);
    if (is_victim(rank)) {
        survivors.comm = rank->comm;
        CHECK_OK(tutti_comm_shrink(rank->comm, list, count, NULL, &survivors.comm));
        CHECK(!survivors.comm);
        CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm),
                     TUTTI_ERR_PEER_LOST);
        CHECK_ERROR_SAYS("gone on without");
    }
}

/* They wake once the others have their successor and have left the parent, which looks as if those
   had all been lost. */
void victims_are_stopped(struct rank *rank) {
    pid_t own = getpid(), processes[TUTTI_MAX_NODE_RANKS];
    int list[TUTTI_MAX_NODE_RANKS];
    const int count = list_victims(rank, list);
    struct rank survivors = join_scenario(rank);
    rank_allgather(rank, &own, processes, sizeof own);
    if (is_victim(rank)) {
        rank_barrier(rank);
        CHECK_STATUS(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm),
                     TUTTI_ERR_PEER_LOST);
        CHECK_ERROR_SAYS("gone on without");
        return;
    }
    for (int i = 0; i < count && survivors.index == 0; i++)
        CHECK(kill(processes[list[i]], SIGSTOP) == 0);
    for (int i = 0; i < count; i++)
        process_await_stop(processes[list[i]]);
    rank_barrier(&survivors);
    test_clock_skip_when_blocked(&survivors, rank_config().timeout_ms);
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm));
    test_clock_resume();
    rank_adopt(&survivors);
    rank_leave(rank);
    rank_barrier(&survivors);
    for (int i = 0; i < count && survivors.index == 0; i++)
        CHECK(kill(processes[list[i]], SIGCONT) == 0);
    rank_barrier(rank);
    rank_leave(&survivors);
}

static void *abort_soon(void *comm) {
    clock_sleep_ms(50);
    tutti_comm_abort(comm);
    return NULL;
}

/* Rank 0 sends a message that is never received, and then one of the same shape on the successor.
 */
void stale_messages(struct rank *rank) {
    struct rank all = join_scenario(rank);
    const int peer = rank->size - 1 - rank->index;
    const struct call call = {rank->index == 0 ? SEND : RECV, FEW, TUTTI_I32, .root = peer};
    struct batch *stale = fatal_prepare(rank, &call);
    pthread_t thread = 0;
    if (rank->index == 0) {
        CHECK(pthread_create(&thread, NULL, abort_soon, rank->comm) == 0);
        fatal_attempt(rank, stale);
        CHECK(pthread_join(thread, NULL) == 0);
    }
    CHECK_STATUS(await_failure(rank), TUTTI_ERR_ABORTED);
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &all.comm));
    batch_run(&all, &call, 1);
    batch_destroy(stale);
    check_successor(&all);
}

/* The victim has left, so that nobody waits for it, but only rank 0 lists it. */
void lists_differ(struct rank *rank) {
    int list[TUTTI_MAX_NODE_RANKS];
    const int count = list_victims(rank, list);
    struct rank survivors = join_scenario(rank);
    if (is_victim(rank)) {
        rank_leave(rank);
        return;
    }
    CHECK_STATUS(
        tutti_comm_shrink(rank->comm, list, rank->index == 0 ? count : 0, NULL, &survivors.comm),
        TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("different lists");
    CHECK_OK(tutti_comm_shrink(rank->comm, list, count, NULL, &survivors.comm));
    check_successor(&survivors);
}
