/* Which calls go through the switch, and what it does with them. */
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "multicast/owned.h"
#include "support/cusim.h"
#include "support/gpu_driver.h"
#include "support/random.h"
#include "support/reference.h"

static const enum collective_id served[] = {ALLREDUCE, REDUCE, REDUCE_SCATTER, BROADCAST,
                                            ALLGATHER};

static void run_plain(struct rank *rank, const struct call *call, bool through_switch) {
    run_and_expect_switch(rank, batch_create(rank, memory_plain(rank->device), call, 1), NULL,
                          through_switch, call);
}

static bool switch_reduces(tutti_type type, tutti_op op, bool deterministic) {
    if (reference_is_float(type))
        return !deterministic && tutti_type_size(type) > 1 && (op == TUTTI_SUM || op == TUTTI_AVG);
    return tutti_type_size(type) >= 4 && op != TUTTI_PROD && op != TUTTI_AVG;
}

static void takes_its_reductions(struct rank *rank) {
    const bool deterministic = getenv("TUTTI_DETERMINISTIC") != NULL;
    if (!join_switch(rank, "multicast"))
        return;
    for (int i = 0; i < TYPE_COUNT * OP_COUNT; i++) {
        const struct call call = {ALLREDUCE, 301, (tutti_type)(i / OP_COUNT), .op = i % OP_COUNT};
        if (reference_takes(call.type, call.op))
            run_plain(rank, &call, switch_reduces(call.type, call.op, deterministic));
    }
    run_plain(rank, &(struct call){ALLREDUCE, 301, TUTTI_F32, .scaling = HOST_SCALARS}, false);
}

static void takes_its_collectives(struct rank *rank) {
    if (!join_switch(rank, "multicast"))
        return;
    for (size_t id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = call_of(rank, id, 3001, TUTTI_I32);
        bool is_served = false;
        for (size_t i = 0; i < LENGTH(served); i++)
            is_served |= served[i] == id;
        run_plain(rank, &call, is_served);
    }
    CHECK(describes(rank, "\nallreduce of any size: multicast"));
    CHECK(describes(rank, "\ngather up to") && !describes(rank, "\ngather of any size: multicast"));
}

/* The switch saves link traffic in an allreduce only from about four GPUs on. */
static void is_chosen_by_size(struct rank *rank) {
    use_profile(ALL_CHECKED);
    CHECK(join_switch(rank, NULL));
    run_plain(rank, &(struct call){ALLREDUCE, 256, .type = TUTTI_F32}, false);
    run_plain(rank, &(struct call){ALLREDUCE, 1 << 20, .type = TUTTI_F32}, rank->size == 8);
}

static const struct reduction {
    tutti_type type;
    tutti_op op;
} by_width[] = {{TUTTI_BF16, TUTTI_AVG}, {TUTTI_F32, TUTTI_SUM}, {TUTTI_I32, TUTTI_BXOR},
                {TUTTI_U32, TUTTI_MAX},  {TUTTI_F64, TUTTI_AVG}, {TUTTI_F16, TUTTI_SUM}};

/* With an odd count, each share of a reduce-scatter or an allgather starts at another skew. */
static void heads_and_tails(struct rank *rank) {
    if (!join_switch(rank, "multicast"))
        return;
    CHECK_OK(owned_open(rank));
    for (size_t i = 0; i < LENGTH(served) * LENGTH(by_width) * 2; i++) {
        const struct reduction reduction = by_width[i % LENGTH(by_width)];
        struct call call = call_of(rank, served[i % LENGTH(served)], 1, reduction.type);
        const bool reduces = collective_specs[call.collective].reduces;
        const bool is_long = i < LENGTH(served) * LENGTH(by_width);
        call.type = reduces || i % 2 ? reduction.type : TUTTI_U8;
        call.op = reduces ? reduction.op : TUTTI_SUM;
        call.count = is_long ? 9001 + 2 * i : 1;
        call.send_skew = call.recv_skew = random_below(&rank->shared_random, 16);
        call.in_place = call.collective != REDUCE && random_one_in(&rank->shared_random, 2);
        owned_run(rank, &call, 0, is_long);
    }
    owned_close();
}

static void offsets_that_differ(struct rank *rank) {
    if (!join_switch(rank, "multicast"))
        return;
    CHECK_OK(owned_open(rank));
    for (size_t i = 0; i < LENGTH(served); i++) {
        const struct call call = call_of(rank, served[i], 20001, TUTTI_I32);
        owned_run(rank, &call, rank->index == rank->size - 1 ? 256 : 0, false);
        owned_run(rank, &call, 256, true);
    }
    owned_run(rank, &(struct call){ALLREDUCE, 20001, TUTTI_I32, .send_skew = 1}, 0, false);
    owned_close();
}

static void fill_with_data(const struct call *call, int rank, void *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        ((uint16_t *)values)[i] = *(const uint16_t *)call->data;
}

/* The error bound accepts anything where a sum overflows, so this compares the bits. */
static void average_of_the_largest(struct rank *rank) {
    static const uint16_t largest = 0x7bff;
    enum { COUNT = 5001 };
    tutti_buffer *buffer = NULL;
    uint16_t values[COUNT];
    const struct call call = {ALLREDUCE,       COUNT, TUTTI_F16, TUTTI_AVG, .fill = fill_with_data,
                              .data = &largest};
    if (!join_switch(rank, "multicast"))
        return;
    fill_with_data(&call, rank->index, values, COUNT);
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &call, 1);
    batch_issue_all(batch, rank->stream);
    batch_verify(batch);
    CHECK(memcmp(batch_result(batch, 0), values, sizeof values) == 0);

    CHECK_OK(tutti_buffer_create(rank->comm, COUNT, TUTTI_F16, &buffer));
    CHECK_OK(tutti_buffer_upload(buffer, rank->index, values, COUNT));
    CHECK_OK(tutti_buffer_allreduce(rank->comm, buffer, buffer, TUTTI_AVG, NULL));
    CHECK_OK(tutti_buffer_download(buffer, rank->index, values, COUNT));
    CHECK_OK(tutti_comm_status(rank->comm));
    CHECK(memcmp(batch_result(batch, 0), values, sizeof values) == 0);
    tutti_buffer_destroy(buffer);
    batch_destroy(batch);
}

static void fill_order_matters(const struct call *call, int rank, void *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        ((float *)values)[i] = rank == 0 ? 0x1p24F : 1;
}

/* In rank order every 1 is lost. Without this, the tests of the error bound could prove nothing. */
static void has_its_own_order(struct rank *rank) {
    const struct call call = {ALLREDUCE, 64, TUTTI_F32, .fill = fill_order_matters};
    if (!join_switch(rank, "multicast"))
        return;
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &call, 1);
    batch_issue_all(batch, rank->stream);
    batch_verify(batch);
    bool differs = false;
    for (size_t i = 0; i < call.count; i++)
        differs |= ((const float *)batch_result(batch, 0))[i] != 0x1p24F;
    CHECK(differs);
    batch_destroy(batch);
}

enum { LOCAL_RANKS = 4, LOCAL_COUNT = 7001 };

static void in_one_process(struct rank *rank) {
    static const int devices[LOCAL_RANKS] = {0, 1, 2, 3};
    tutti_config config = rank_config();
    tutti_comm *comm = NULL;
    tutti_buffer *buffer = NULL, *view = NULL;
    uint32_t values[LOCAL_COUNT];
    config.transports = "multicast";
    CHECK_OK(tutti_comm_create_local(devices, LOCAL_RANKS, &config, &comm));
    CHECK_OK(tutti_buffer_create(comm, LOCAL_COUNT, TUTTI_U32, &buffer));
    for (int member = 0; member < LOCAL_RANKS; member++) {
        for (uint32_t i = 0; i < LOCAL_COUNT; i++)
            values[i] = i << member;
        CHECK_OK(tutti_buffer_upload(buffer, member, values, LOCAL_COUNT));
    }
    CHECK_OK(tutti_buffer_allreduce(comm, buffer, buffer, TUTTI_SUM, NULL));
    /* So many launches that each rank gets a thread. */
    CHECK_OK(tutti_buffer_view(buffer, 1, 1, &view));
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 300; i++)
        CHECK_OK(tutti_buffer_allreduce(comm, view, view, TUTTI_MAX, NULL));
    CHECK_OK(tutti_group_end());
    tutti_buffer_destroy(view);
    for (int member = 0; member < LOCAL_RANKS; member++) {
        CHECK_OK(tutti_buffer_download(buffer, member, values, LOCAL_COUNT));
        for (uint32_t i = 0; i < LOCAL_COUNT; i++)
            CHECK(values[i] == 15 * i);
        CHECK(CUSIM(cusim_switch_accesses)(tutti_buffer_pointer(buffer, member)) > 0);
    }
    tutti_comm_destroy(comm);
    tutti_buffer_destroy(buffer);
}

static void wait_at_gate(void *gate) {
    while (sem_wait(gate) != 0)
        continue;
}

/* Rank 1 posts its first flag, gives up and unbinds. Only then does rank 0's queued call start. */
static void starts_after_a_failure(struct rank *rank) {
    const struct call call = {ALLREDUCE, 301, .type = TUTTI_I32};
    sem_t gate;
    CHECK(sem_init(&gate, 0, rank->index != 0) == 0 && join_switch(rank, "multicast"));
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &call, 1);
    const long before = CUSIM(cusim_switch_accesses)(NULL);
    GPU(cuLaunchHostFunc(rank->stream, wait_at_gate, &gate));
    batch_issue_all(batch, rank->stream);
    rank_barrier(rank);
    usleep(100000);
    tutti_comm_abort(rank->comm);
    if (rank->index != 0)
        rank_leave(rank);
    rank_barrier(rank);
    sem_post(&gate);
    GPU(cuStreamSynchronize(rank->stream));
    CHECK_THAT(CUSIM(cusim_switch_accesses)(NULL) == before,
               "the switch was used after a peer had unbound its memory");
    batch_destroy(batch);
}

enum { JOINS = GPU_ONLY | NO_COMM };

const struct test call_tests[] = {
    {"calls: heads and tails in owned memory", heads_and_tails, .flags = JOINS},
    {"calls: offsets that differ are staged", offsets_that_differ, .flags = JOINS},
    {"calls: an average whose sum overflows", average_of_the_largest, .flags = JOINS | LIGHT},
    {"calls: the reductions that it takes", takes_its_reductions, 3, .flags = JOINS},
    {"calls: the reductions that it takes, deterministic", takes_its_reductions, 3, JOINS,
     .settings = "TUTTI_DETERMINISTIC=on"},
    {"calls: the collectives that it takes", takes_its_collectives, 3, .flags = JOINS},
    {"calls: the simulated switch has its own order", has_its_own_order, 4,
     .flags = JOINS | SIM_ONLY},
    {"calls: all ranks in one process", in_one_process, 1, .flags = JOINS | SIM_ONLY},
    {"calls: one that starts after a failure", starts_after_a_failure, 2, .flags = ON_A_NEW_NODE},
    {"calls: the default choice", is_chosen_by_size, 3, .flags = ON_A_NEW_NODE},
    {"calls: the default choice", is_chosen_by_size, 8, .flags = ON_A_NEW_NODE},
    {0},
};
