/* Groups that go wrong: nothing of them runs, and the next group works. */
#include <pthread.h>

#include "api/suite.h"

enum { BYTES = 64, FILLER = 0x11 };

struct fixture {
    struct rank *rank, duplicate;
    struct memory memory;
};

/* Were it to run, it would change the memory, or make the next call mismatch. */
static tutti_status sum_on(const struct fixture *fixture, const struct rank *rank) {
    void *values = fixture->memory.address;
    return tutti_allreduce(rank->comm, values, values, BYTES, TUTTI_U8, TUTTI_SUM, rank->stream);
}

struct script {
    void (*make_bad_groups)(struct fixture *fixture);
};

/* Only rank 0 makes the bad groups. */
static void bad_groups(struct rank *rank) {
    const struct script *script = rank->data;
    struct fixture fixture = {rank, rank_duplicate(rank),
                              memory_create(memory_plain(rank->device), BYTES)};
    const struct call good[] = {{ALLREDUCE, 5, .type = TUTTI_F32}, {.collective = BARRIER}};
    memory_fill(&fixture.memory, FILLER);
    if (rank->index == 0)
        script->make_bad_groups(&fixture);
    batch_run_group(rank, good, LENGTH(good));
    if (!rank_any(rank, !fixture.duplicate.comm))
        batch_run(&fixture.duplicate, good, LENGTH(good));
    struct rank child = rank_split(rank, 0, 0);
    rank_leave(&child);
    memory_download(&fixture.memory);
    CHECK(memory_first_other(fixture.memory.image, BYTES, FILLER) == BYTES);
    memory_destroy(&fixture.memory);
    rank_destroy_duplicate(&fixture.duplicate);
}

static void a_refused_call(struct fixture *fixture) {
    const struct rank *rank = fixture->rank;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum_on(fixture, &fixture->duplicate));
    CHECK_OK(tutti_send(rank->comm, fixture->memory.address, 1, TUTTI_U8, 1, rank->stream));
    CHECK_OK(tutti_group_begin());
    CHECK_STATUS(tutti_recv(rank->comm, NULL, 0, TUTTI_U8, 99, rank->stream), TUTTI_ERR_RANK);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_RANK);
    CHECK_OK(sum_on(fixture, rank));
    CHECK_STATUS(tutti_barrier(NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_RANK);
    CHECK_ERROR_SAYS("peer 99");
}

static void a_refusal_beside_creations(struct fixture *fixture) {
    tutti_comm *made[2] = {0};
    tutti_id id;
    CHECK_OK(tutti_id_create(&id));
    CHECK_OK(tutti_group_begin());
    CHECK(tutti_comm_create(&id, 0, 2, fixture->rank->device, NULL, &made[0]) == TUTTI_IN_PROGRESS);
    CHECK(tutti_comm_split(fixture->rank->comm, 0, 0, NULL, &made[1]) == TUTTI_IN_PROGRESS);
    CHECK_STATUS(tutti_barrier(made[0], NULL), TUTTI_ERR_USAGE);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    for (size_t i = 0; i < LENGTH(made); i++) {
        CHECK_STATUS(tutti_comm_status(made[i]), TUTTI_ERR_USAGE);
        tutti_comm_destroy(made[i]);
    }
}

static void a_foreign_operation(struct fixture *fixture) {
    tutti_comm *comms[] = {fixture->rank->comm, fixture->duplicate.comm};
    void *values = fixture->memory.address;
    tutti_op ops[LENGTH(comms)] = {0};
    for (size_t i = 0; i < LENGTH(comms); i++)
        CHECK_OK(tutti_op_create_scaled_sum(comms[i], &(uint8_t){3}, TUTTI_U8, TUTTI_SCALAR_HOST,
                                            &ops[i]));
    CHECK_OK(tutti_group_begin());
    CHECK_STATUS(
        tutti_allreduce(comms[0], values, values, 1, TUTTI_U8, ops[1], fixture->rank->stream),
        TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ARGUMENT);
}

static void *end_without_begin(void *unused) {
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    CHECK_ERROR_SAYS("tutti_group_begin");
    return unused;
}

static void ends_without_begin(struct fixture *fixture) {
    pthread_t thread = 0;
    end_without_begin(NULL);
    CHECK_OK(tutti_group_begin());
    CHECK(pthread_create(&thread, NULL, end_without_begin, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK_OK(tutti_group_end());
    end_without_begin(NULL);
}

static void destroyed_inside(struct fixture *fixture) {
    tutti_comm *child = NULL;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum_on(fixture, fixture->rank));
    CHECK_OK(sum_on(fixture, &fixture->duplicate));
    CHECK(tutti_comm_split(fixture->duplicate.comm, 0, 0, NULL, &child) == TUTTI_IN_PROGRESS);
    rank_leave(&fixture->duplicate);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    CHECK_ERROR_SAYS("destroyed");
    CHECK_STATUS(tutti_comm_status(child), TUTTI_ERR_USAGE);
    tutti_comm_destroy(child);
}

static void a_failed_creation(struct rank *rank) {
    tutti_comm *made = NULL;
    tutti_id id;
    CHECK_OK(tutti_id_create(&id));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    CHECK(tutti_comm_create(&id, 0, 1, -3, NULL, &made) == TUTTI_IN_PROGRESS);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ABORTED);
    CHECK_STATUS(tutti_comm_status(made), TUTTI_ERR_NO_DEVICE);
    tutti_comm_destroy(made);
    CHECK_OK(tutti_comm_wait(rank->comm));
}

static void a_call_and_a_split(struct rank *rank) {
    const bool groups = rank->index == 0;
    tutti_comm *child = NULL;
    if (groups)
        CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    if (!groups)
        CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK(tutti_comm_split(rank->comm, 0, 0, NULL, &child) ==
          (groups ? TUTTI_IN_PROGRESS : TUTTI_OK));
    if (groups)
        CHECK_OK(tutti_group_end());
    CHECK(tutti_comm_size(child) == rank->size);
    tutti_comm_destroy(child);
    CHECK_OK(tutti_comm_wait(rank->comm));
}

static void a_failed_communicator(struct rank *rank) {
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    tutti_comm_abort(rank->comm);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ABORTED);

    CHECK_OK(tutti_group_begin());
    CHECK_STATUS(tutti_barrier(rank->comm, rank->stream), TUTTI_ERR_ABORTED);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ABORTED);
}

static const struct script refused = {a_refused_call}, creations = {a_refusal_beside_creations},
                           foreign = {a_foreign_operation}, unopened = {ends_without_begin},
                           destroyed = {destroyed_inside};

const struct test group_tests[] = {
    {"a refused call fails its group", bad_groups, 2, .data = &refused},
    {"a refused call fails its group's creations", bad_groups, 2, .data = &creations},
    {"a failed creation beside calls is no refusal", a_failed_creation, .ranks = 1},
    {"a call and a split, grouped on one rank only", a_call_and_a_split, .ranks = 2},
    {"another communicator's operation", bad_groups, 2, .data = &foreign},
    {"a group's end without a begin", bad_groups, 2, .data = &unopened},
    {"destroy inside an open group", bad_groups, 2, .data = &destroyed},
    {"a group on a failed communicator", a_failed_communicator, 1, .flags = OWN_COMM},
    {0},
};
