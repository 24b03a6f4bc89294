/* Faults in the middle of a split: the ranks have been sorted, but their child is not ready. */
#include <semaphore.h>

#include "shrink/suite.h"

static void (*fault)(void);
static tutti_comm *child;
static bool is_armed;

static tutti_status open_and_fail(void *context, const tutti_services *services, void **state) {
    if (!is_armed)
        return services->error(TUTTI_ERR_UNSUPPORTED, "it serves only the child");
    if (fault)
        fault();
    return TUTTI_OK;
}

static tutti_status never_advance(void *state, tutti_move *move) {
    return TUTTI_IN_PROGRESS;
}

static void close_nothing(void *state) {}

const tutti_transport trap = {TUTTI_TRANSPORT_INIT, .name = "trap", .open = open_and_fail,
                              .close = close_nothing, .advance = never_advance};

void trap_disarm(void) {
    is_armed = false;
}

tutti_config trap_arm(const struct rank *rank, void (*victims_fault)(void)) {
    tutti_config config = rank_config();
    config.transports = trap.name;
    CHECK_OK(tutti_transport_register(&trap));
    fault = is_victim(rank) ? victims_fault : NULL;
    is_armed = true;
    rank_barrier(rank);
    return config;
}

void killed_during_a_split(struct rank *rank) {
    const struct scenario *scenario = rank->data;
    if (!process_may_signal())
        return;
    struct rank survivors = join_scenario(rank);
    const tutti_config config = trap_arm(rank, worker_die);
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, &config, &child), TUTTI_ERR_PEER_LOST);
    trap_disarm();
    expect_failure(rank, TUTTI_ERR_PEER_LOST, scenario->victims);
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm));
    check_successor(&survivors);
}

static sem_t has_child;

static void abort_child(void) {
    while (sem_wait(&has_child) < 0)
        continue;
    tutti_comm_abort(child);
}

void aborted_during_a_split(struct rank *rank) {
    CHECK(sem_init(&has_child, 0, 0) == 0);
    join_scenario(rank);
    tutti_config config = trap_arm(rank, abort_child);
    config.nonblocking = true;
    CHECK(tutti_comm_split(rank->comm, 0, 0, &config, &child) == TUTTI_IN_PROGRESS);
    sem_post(&has_child);
    tutti_comm_wait(child);
    CHECK_STATUS(await_failure(&(struct rank){.comm = child}), TUTTI_ERR_ABORTED);
    tutti_comm_destroy(child);
    CHECK_OK(tutti_comm_status(rank->comm));
}

/* Rank 0 has no child to wait for, and aborts the parent as soon as it can. */
void aborted_after_a_split(struct rank *rank) {
    struct rank others = join_scenario(rank);
    CHECK_OK(tutti_comm_split(rank->comm, is_victim(rank) ? -1 : 0, 0, NULL, &others.comm));
    if (is_victim(rank))
        tutti_comm_abort(rank->comm);
    else
        check_successor(&others);
}
