/* Grows, on one node and on several. The scenario's last ranks are the new ones. */
#include <string.h>

#include <tutti/transport.h>

#include "shrink/suite.h"
#include "support/cluster.h"
#include "support/footprint.h"

static bool is_new(const struct rank *rank) {
    return rank->index >= rank->size - ((const struct scenario *)rank->data)->new_ranks;
}

/* Across nodes, a sum of floats has no fixed order. */
static void check_calls(struct rank *rank) {
    if (cluster_ranks() > 0)
        batch_run(rank, &(struct call){ALLREDUCE, 1000, .type = TUTTI_I32}, 1);
    else
        batch_run_sample(rank);
}

/* Collective. Gives the rank's place among the old ones, with their communicator, or the new. */
static struct rank join_old_ranks(struct rank *rank) {
    const struct scenario *scenario = rank->data;
    if (scenario->nodes)
        cluster_enter_listed(scenario->nodes, rank->index);
    struct rank part = rank_subset(rank, is_new(rank), 0);
    if (!is_new(rank))
        rank_join(&part);
    return part;
}

/* Of the old ranks, only the last knows the id. */
static tutti_status grow(struct rank *rank, const struct rank *old, const tutti_id *id,
                         const tutti_config *config) {
    const tutti_status status =
        is_new(rank)
            ? tutti_comm_create(id, rank->index, rank->size, rank->device, config, &rank->comm)
            : tutti_comm_grow(old->comm, old->index == old->size - 1 ? id : NULL, rank->size,
                              config, &rank->comm);
    CHECK((status == TUTTI_OK || status == TUTTI_IN_PROGRESS) == (rank->comm != NULL));
    return status;
}

/* A grow that has failed must not spoil the next. */
static void grow_and_check(struct rank *rank, struct rank *old) {
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = rank_config();
    CHECK_OK(grow(rank, old, &id, &config));
    if (old->comm)
        check_calls(old);
    rank_leave(old);
    check_successor(rank);
}

void grows(struct rank *rank) {
    struct rank old = join_old_ranks(rank);
    const tutti_config config = rank_config();
    const tutti_id id = rank_new_id(rank);
    tutti_buffer *owned = NULL;
    int32_t kept = 0;
    if (old.comm) {
        CHECK_OK(tutti_buffer_create(old.comm, 1, TUTTI_I32, &owned));
        CHECK_OK(tutti_buffer_upload(owned, old.index, &(int32_t){7 + old.index}, 1));
    }
    CHECK_OK(grow(rank, &old, &id, &config));
    rank_leave(&old);
    rank_adopt(rank);
    check_calls(rank);
    if (owned) {
        CHECK_OK(tutti_buffer_download(owned, old.index, &kept, 1));
        CHECK(kept == 7 + old.index);
    }
    tutti_buffer_destroy(owned);
    struct rank half = rank_split(rank, rank->index % 2, 0);
    check_successor(&half);
}

/* A replacement outlives the rank that it came for, and then another. */
void replaces_a_victim(struct rank *rank) {
    if (!process_may_signal())
        return;
    const bool joins = is_new(rank);
    struct rank first = join_old_ranks(rank);
    struct rank old = rank_subset(rank, 2 * is_victim(rank) + joins, 0);
    struct rank all = rank_subset(rank, is_victim(rank), 0);
    struct rank last = rank_subset(&all, all.index == 0, 0);
    if (is_victim(rank))
        worker_die();
    if (!joins) {
        await_failure(&first);
        CHECK_STATUS(tutti_comm_grow(first.comm, NULL, 9, NULL, &old.comm), TUTTI_ERR_PEER_LOST);
        CHECK_OK(tutti_comm_shrink(first.comm, NULL, 0, NULL, &old.comm));
        rank_leave(&first);
    }
    const tutti_id id = rank_new_id(&all);
    CHECK_OK(grow(&all, &old, &id, NULL));
    rank_leave(&old);
    rank_adopt(&all);
    check_calls(&all);
    rank_barrier(&all);
    if (all.index == 0)
        worker_die();
    expect_failure(&all, TUTTI_ERR_PEER_LOST, RANK(0));
    CHECK_OK(tutti_comm_shrink(all.comm, NULL, 0, NULL, &last.comm));
    rank_leave(&all);
    check_successor(&last);
}

/* It has the id's address, which any local user can list, but not its secret. */
void a_new_rank_lacks_the_secret(struct rank *rank) {
    enum { A_BYTE_OF_THE_SECRET = 30 };
    struct rank old = join_old_ranks(rank);
    tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    config.timeout_ms = 200;
    id.bytes[A_BYTE_OF_THE_SECRET] ^= is_new(rank);
    CHECK(tutti_status_is_fatal(grow(rank, &old, &id, &config)));
    grow_and_check(rank, &old);
}

void a_new_rank_never_comes(struct rank *rank) {
    struct rank old = join_old_ranks(rank);
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    config.timeout_ms = 200;
    if (rank->index < rank->size - 1) {
        CHECK(tutti_status_is_fatal(grow(rank, &old, &id, &config)));
        if (!((const struct scenario *)rank->data)->nodes && old.comm)
            CHECK_ERROR_SAYS("did not arrive");
    }
    grow_and_check(rank, &old);
}

void a_new_rank_differs(struct rank *rank) {
    struct rank old = join_old_ranks(rank);
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    config.max_blocks = is_new(rank) ? 1 : 2;
    CHECK_STATUS(grow(rank, &old, &id, &config), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("TUTTI_MAX_BLOCKS");
    grow_and_check(rank, &old);
}

void killed_during_a_grow(struct rank *rank) {
    const struct scenario *scenario = rank->data;
    if (!process_may_signal())
        return;
    struct rank old = join_old_ranks(rank);
    struct rank survivors = rank_subset(&old, is_victim(rank), 0);
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = trap_arm(rank, worker_die);
    CHECK_STATUS(grow(rank, &old, &id, &config), TUTTI_ERR_PEER_LOST);
    trap_disarm();
    if (old.comm && scenario->victims < RANK(old.size)) {
        expect_failure(&old, TUTTI_ERR_PEER_LOST, scenario->victims);
        CHECK_OK(tutti_comm_shrink(old.comm, NULL, 0, NULL, &survivors.comm));
        check_successor(&survivors);
    } else if (old.comm) {
        check_calls(&old);
    }
    rank_leave(&old);
}

static void die_when_ready(void *is_victim, tutti_log_level level, const char *text) {
    if (*(bool *)is_victim && strstr(text, "is ready on"))
        worker_die();
}

/* The victim has built its part, and dies before the last votes. An old one never casts its own. A
   new one's death may overtake its last step only across nodes. */
void killed_at_the_end_of_a_grow(struct rank *rank) {
    const struct scenario *scenario = rank->data;
    static bool dies;
    if (!process_may_signal())
        return;
    CHECK_OK(tutti_log_set_callback(die_when_ready, &dies));
    const bool victim_is_new = scenario->victims >= RANK(rank->size - scenario->new_ranks);
    struct rank old = join_old_ranks(rank), survivors = rank_subset(&old, is_victim(rank), 0);
    const tutti_id id = rank_new_id(rank);
    dies = is_victim(rank);
    const tutti_status status = grow(rank, &old, &id, NULL);
    if (!old.comm) {
        CHECK_STATUS(status, TUTTI_ERR_PEER_LOST);
        return;
    }
    CHECK(rank_all_agree(&survivors, status));
    CHECK(victim_is_new ? status == TUTTI_OK || scenario->nodes : status == TUTTI_ERR_PEER_LOST);
    if (victim_is_new)
        check_calls(&old);
    CHECK_OK(tutti_comm_shrink(rank->comm ? rank->comm : old.comm, NULL, 0, NULL, &survivors.comm));
    rank_leave(rank);
    rank_leave(&old);
    check_successor(&survivors);
}

/* The parent's calls go on while the grow waits. */
void a_grow_is_given_up(struct rank *rank) {
    struct rank old = join_old_ranks(rank);
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    config.nonblocking = true;
    if (old.comm) {
        CHECK(grow(rank, &old, &id, &config) == TUTTI_IN_PROGRESS);
        CHECK_OK(tutti_barrier(old.comm, NULL));
        rank_barrier(&old);
        if (old.index == 0)
            tutti_comm_abort(rank->comm);
        CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_ABORTED);
        rank_leave(rank);
    }
    grow_and_check(rank, &old);
}

static void count_release(void *context) {
    ++*(int *)context;
}

void grow_refusals(struct rank *rank) {
    const bool is_first = rank->index == 0;
    const int size = rank->size + 1;
    tutti_id id = rank_new_id(rank), own, garbage = {{1}};
    tutti_comm *child = rank->comm, *local;
    CHECK_OK(tutti_id_create(&own));
    CHECK_STATUS(tutti_comm_grow(NULL, &id, size, NULL, &child), TUTTI_ERR_ARGUMENT);
    CHECK(!child);
    CHECK_STATUS(tutti_comm_grow(rank->comm, &id, size, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_grow(rank->comm, NULL, size, NULL, &child), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("no rank gave");
    CHECK_STATUS(tutti_comm_grow(rank->comm, &own, size, NULL, &child), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("different ids");
    CHECK_STATUS(tutti_comm_grow(rank->comm, is_first ? &id : &garbage, size, NULL, &child),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_grow(rank->comm, &id, size - is_first, NULL, &child),
                 TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("the size is 2");
    CHECK_STATUS(tutti_comm_grow(rank->comm, &id, size + is_first, NULL, &child),
                 TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 0 called tutti_comm_grow for 4 ranks");
    CHECK_STATUS(is_first ? tutti_comm_grow(rank->comm, &id, size, NULL, &child)
                          : tutti_comm_split(rank->comm, 0, 0, NULL, &child),
                 TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 1 called tutti_comm_split");

    int releases = 0;
    tutti_transport transport = trap;
    transport.name = "attached";
    transport.context = &releases;
    transport.release = count_release;
    CHECK_STATUS(tutti_comm_grow_with_transport(rank->comm, NULL, size, &transport, NULL, &child),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(
        tutti_comm_join_with_transport(&id, size, size, &transport, TUTTI_HOST, NULL, &child),
        TUTTI_ERR_RANK);
    CHECK(releases == 2);

    CHECK_OK(tutti_comm_create_local((int[]){TUTTI_HOST, TUTTI_HOST}, 2, NULL, &local));
    CHECK_STATUS(tutti_comm_grow(local, &id, 3, NULL, &child), TUTTI_ERR_USAGE);
    tutti_comm_destroy(local);
    check_calls(rank);
}

void grows_leave_nothing_behind(struct rank *rank) {
    enum { WARM_UP = 3, CYCLES = 10 };
    struct rank old = join_old_ranks(rank);
    struct footprint before = {0};
    for (int cycle = 0; cycle < WARM_UP + CYCLES; cycle++) {
        const tutti_id id = rank_new_id(rank);
        if (cycle == WARM_UP)
            before = footprint_now();
        CHECK_OK(grow(rank, &old, &id, NULL));
        rank_leave(rank);
    }
    footprint_check_flat(before, CYCLES);
    rank_leave(&old);
}
