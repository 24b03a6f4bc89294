/* Buffer calls keep their order against copies and destruction, with no waits by the caller. One
   stream is held up, so that work which did not wait for it would overtake it. */
#include "buffers/suite.h"
#include "support/clock.h"

static void nap(void *unused) {
    clock_sleep_ms(30);
}

static void hold_up(const struct world *world, tutti_buffer *buffer, const tutti_stream *streams) {
    FOR_OWN_RANKS (rank, world)
        CHECK_OK(tutti_stream_call(tutti_buffer_device(buffer, rank), streams[rank - world->first],
                                   nap, NULL));
}

static void copy_parts(const struct world *world, tutti_buffer *to, tutti_buffer *from,
                       const tutti_stream *streams) {
    FOR_OWN_RANKS (rank, world)
        CHECK_OK(tutti_memory_copy(tutti_buffer_memory(to, rank), 0,
                                   tutti_buffer_memory(from, rank), 0, MANY * sizeof(uint32_t),
                                   streams[rank - world->first]));
}

struct stage {
    struct world *world;
    tutti_stream late[3], prompt[3];
    tutti_buffer *send, *recv, *other;
    uint32_t send_round, recv_round, other_round;
    bool grouped;
};

static void reduce_on(const struct stage *stage, const tutti_stream *streams) {
    if (stage->grouped)
        CHECK_OK(tutti_group_begin());
    CHECK_OK(
        tutti_buffer_allreduce(stage->world->comm, stage->send, stage->recv, TUTTI_SUM, streams));
    if (stage->grouped)
        CHECK_OK(tutti_group_end());
}

static void check_sum(const struct stage *stage, tutti_buffer *buffer, uint32_t round) {
    values_check(stage->world, buffer, (struct source){round, SUM_OF_RANKS, 0});
}

static void call_follows_a_write(struct stage *stage) {
    copy_parts(stage->world, stage->send, stage->other, stage->late);
    reduce_on(stage, stage->prompt);
    check_sum(stage, stage->recv, stage->other_round);
}

static void call_follows_a_read(struct stage *stage) {
    copy_parts(stage->world, stage->other, stage->recv, stage->late);
    reduce_on(stage, stage->prompt);
    values_check_own(stage->world, stage->other, stage->recv_round);
}

static void read_follows_a_call(struct stage *stage) {
    reduce_on(stage, stage->late);
    copy_parts(stage->world, stage->other, stage->recv, stage->prompt);
    check_sum(stage, stage->other, stage->send_round);
}

static void write_follows_a_call(struct stage *stage) {
    reduce_on(stage, stage->late);
    values_fill(stage->world, stage->send);
    check_sum(stage, stage->recv, stage->send_round);
}

/* A new buffer would get the freed memory. */
static void destruction_follows_a_call(struct stage *stage) {
    reduce_on(stage, stage->late);
    tutti_buffer_destroy(stage->send);
    stage->send = values_distributed(stage->world, MANY);
    check_sum(stage, stage->recv, stage->send_round);
}

/* A group's call starts at its end, so after a copy that was made in the meantime. */
static void group_follows_a_write_inside_it(struct stage *stage) {
    CHECK_OK(tutti_group_begin());
    reduce_on(stage, stage->prompt);
    copy_parts(stage->world, stage->send, stage->other, stage->late);
    CHECK_OK(tutti_group_end());
    check_sum(stage, stage->recv, stage->other_round);
}

static void group_keeps_a_destroyed_buffer(struct stage *stage) {
    CHECK_OK(tutti_group_begin());
    reduce_on(stage, stage->prompt);
    tutti_buffer_destroy(stage->send);
    stage->send = values_distributed(stage->world, MANY);
    CHECK_OK(tutti_group_end());
    check_sum(stage, stage->recv, stage->send_round);
}

static void hazards(struct world *world) {
    static void (*const cases[])(struct stage *) = {
        call_follows_a_write,          call_follows_a_read,        read_follows_a_call,
        write_follows_a_call,          destruction_follows_a_call, group_follows_a_write_inside_it,
        group_keeps_a_destroyed_buffer};
    struct stage stage = {.world = world};
    world_create_streams(world, stage.late);
    world_create_streams(world, stage.prompt);
    for (size_t i = 0; i < 2 * LENGTH(cases); i++) {
        stage.grouped = i % 2;
        stage.send = values_distributed(world, MANY);
        stage.send_round = world->round;
        stage.recv = values_distributed(world, MANY);
        stage.recv_round = world->round;
        stage.other = values_distributed(world, MANY);
        stage.other_round = world->round;
        hold_up(world, stage.send, stage.late);
        cases[i / 2](&stage);
        tutti_buffer_destroy(stage.send);
        tutti_buffer_destroy(stage.recv);
        tutti_buffer_destroy(stage.other);
        CHECK_OK(tutti_comm_wait(world->comm));
    }
    world_destroy_streams(world, stage.late);
    world_destroy_streams(world, stage.prompt);
}

/* A rank with an empty part still works in its peers' parts, through a mapping that goes with the
   buffer. These are too large to share one with others. */
static void destruction_of_empty_parts(struct world *world) {
    enum { LARGE = 300000 };
    tutti_stream late[3];
    world_create_streams(world, late);
    tutti_buffer *recv = values_distributed(world, LARGE);
    for (int is_rooted = 0; is_rooted < 2; is_rooted++) {
        tutti_buffer *send = is_rooted ? values_rooted(world, 1, LARGE)
                                       : values_variable(world, (size_t[]){0, LARGE, 0});
        hold_up(world, recv, late);
        CHECK_OK((is_rooted ? tutti_buffer_broadcast : tutti_buffer_allgather)(world->comm, send,
                                                                               recv, late));
        tutti_buffer_destroy(send);
        CHECK_OK(tutti_comm_wait(world->comm));
        values_check(world, recv, (struct source){world->round, 1, 0});
    }
    tutti_buffer_destroy(recv);
    world_destroy_streams(world, late);
}

/* Each call reads what the one before wrote, and so multiplies by the number of ranks. */
static void chain_in_a_group(struct world *world) {
    enum { LINKS = 4, FACTOR = 3 * 3 * 3 };
    tutti_buffer *buffers[LINKS + 1];
    uint32_t found[FEW];
    for (int i = LINKS; i >= 0; i--)
        buffers[i] = values_distributed(world, FEW);
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < LINKS; i++)
        CHECK_OK(tutti_buffer_allreduce(world->comm, buffers[i], buffers[i + 1], TUTTI_SUM, NULL));
    CHECK_OK(tutti_group_end());
    FOR_OWN_RANKS (rank, world) {
        CHECK_OK(tutti_buffer_download(buffers[LINKS], rank, found, FEW));
        for (size_t i = 0; i < FEW; i++)
            CHECK(found[i] ==
                  FACTOR * values_at(world, (struct source){world->round, SUM_OF_RANKS, 0}, i));
    }
    for (int i = 0; i <= LINKS; i++)
        tutti_buffer_destroy(buffers[i]);
}

static void finished_on_return(struct world *world) {
    tutti_buffer *buffer = values_distributed(world, MANY);
    CHECK_OK(tutti_buffer_allreduce(world->comm, buffer, buffer, TUTTI_SUM, NULL));
    FOR_OWN_RANKS (rank, world)
        for (size_t i = MANY; i-- > 0;)
            CHECK(((uint32_t *)tutti_buffer_pointer(buffer, rank))[i] ==
                  values_at(world, (struct source){world->round, SUM_OF_RANKS, 0}, i));
    tutti_buffer_destroy(buffer);
}

static void one_host_stream_for_two_ranks(struct world *world) {
    tutti_stream streams[3];
    world_create_streams(world, streams);
    CHECK_STATUS(tutti_buffer_barrier(world->comm, (tutti_stream[]){streams[0], NULL, streams[0]}),
                 TUTTI_ERR_USAGE);
    CHECK_ERROR_SAYS("same stream");
    CHECK_OK(tutti_buffer_barrier(world->comm, (tutti_stream[]){NULL, streams[1], NULL}));
    world_destroy_streams(world, streams);
}

const struct test order_tests[] = {
    BOTH_WAYS("hazards", hazards, LIGHT, ),
    LOCAL("hazards, 3 in one process on one GPU", hazards, 3, 1, SIM_ONLY, ),
    BOTH_WAYS("destruction of empty parts", destruction_of_empty_parts, 0, ),
    BOTH_WAYS("a chain in a group", chain_in_a_group, 0, ),
    BOTH_WAYS("without streams a call has finished on return", finished_on_return, HOST_ONLY, ),
    LOCAL("one host stream for two ranks", one_host_stream_for_two_ranks, 3, 0, HOST_ONLY, ),
    {0},
};
