/* Buffer calls keep their order against copies and destruction, with no waits by the caller. One
   stream is held up, so that work which did not wait for it would overtake it. */
#include "buffers/suite.h"
#include "support/clock.h"

static void nap(void *unused) {
    clock_sleep_ms(30);
}

static void hold_up(const struct handle *handle, tutti_buffer *buffer,
                    const tutti_stream *streams) {
    FOR_OWN_RANKS (rank, handle)
        CHECK_OK(tutti_stream_call(tutti_buffer_device(buffer, rank), streams[rank - handle->first],
                                   nap, NULL));
}

static void copy_parts(const struct handle *handle, tutti_buffer *to, tutti_buffer *from,
                       const tutti_stream *streams) {
    FOR_OWN_RANKS (rank, handle)
        CHECK_OK(tutti_memory_copy(tutti_buffer_memory(to, rank), 0,
                                   tutti_buffer_memory(from, rank), 0, MANY * sizeof(uint32_t),
                                   streams[rank - handle->first]));
}

struct fixture {
    struct handle *handle;
    tutti_stream late[3], prompt[3];
    tutti_buffer *send, *recv, *other;
    uint32_t send_round, recv_round, other_round;
    bool grouped;
};

static void reduce_on(const struct fixture *fixture, const tutti_stream *streams) {
    if (fixture->grouped)
        CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_buffer_allreduce(fixture->handle->comm, fixture->send, fixture->recv, TUTTI_SUM,
                                    streams));
    if (fixture->grouped)
        CHECK_OK(tutti_group_end());
}

static void check_sum(const struct fixture *fixture, tutti_buffer *buffer, uint32_t round) {
    values_check(fixture->handle, buffer, (struct source){round, SUM_OF_RANKS, 0});
}

static void call_follows_a_write(struct fixture *fixture) {
    copy_parts(fixture->handle, fixture->send, fixture->other, fixture->late);
    reduce_on(fixture, fixture->prompt);
    check_sum(fixture, fixture->recv, fixture->other_round);
}

static void call_follows_a_read(struct fixture *fixture) {
    copy_parts(fixture->handle, fixture->other, fixture->recv, fixture->late);
    reduce_on(fixture, fixture->prompt);
    values_check_own(fixture->handle, fixture->other, fixture->recv_round);
}

static void read_follows_a_call(struct fixture *fixture) {
    reduce_on(fixture, fixture->late);
    copy_parts(fixture->handle, fixture->other, fixture->recv, fixture->prompt);
    check_sum(fixture, fixture->other, fixture->send_round);
}

static void write_follows_a_call(struct fixture *fixture) {
    reduce_on(fixture, fixture->late);
    values_fill(fixture->handle, fixture->send);
    check_sum(fixture, fixture->recv, fixture->send_round);
}

/* A new buffer would get the freed memory. */
static void destruction_follows_a_call(struct fixture *fixture) {
    reduce_on(fixture, fixture->late);
    tutti_buffer_destroy(fixture->send);
    fixture->send = values_distributed(fixture->handle, MANY);
    check_sum(fixture, fixture->recv, fixture->send_round);
}

/* A group's call starts at its end, so after a copy that was made in the meantime. */
static void group_follows_a_write_inside_it(struct fixture *fixture) {
    CHECK_OK(tutti_group_begin());
    reduce_on(fixture, fixture->prompt);
    copy_parts(fixture->handle, fixture->send, fixture->other, fixture->late);
    CHECK_OK(tutti_group_end());
    check_sum(fixture, fixture->recv, fixture->other_round);
}

static void group_keeps_a_destroyed_buffer(struct fixture *fixture) {
    CHECK_OK(tutti_group_begin());
    reduce_on(fixture, fixture->prompt);
    tutti_buffer_destroy(fixture->send);
    fixture->send = values_distributed(fixture->handle, MANY);
    CHECK_OK(tutti_group_end());
    check_sum(fixture, fixture->recv, fixture->send_round);
}

static void hazards(struct handle *handle) {
    static void (*const cases[])(struct fixture *) = {
        call_follows_a_write,          call_follows_a_read,        read_follows_a_call,
        write_follows_a_call,          destruction_follows_a_call, group_follows_a_write_inside_it,
        group_keeps_a_destroyed_buffer};
    struct fixture fixture = {.handle = handle};
    handle_create_streams(handle, fixture.late);
    handle_create_streams(handle, fixture.prompt);
    for (size_t i = 0; i < 2 * LENGTH(cases); i++) {
        fixture.grouped = i % 2;
        fixture.send = values_distributed(handle, MANY);
        fixture.send_round = handle->round;
        fixture.recv = values_distributed(handle, MANY);
        fixture.recv_round = handle->round;
        fixture.other = values_distributed(handle, MANY);
        fixture.other_round = handle->round;
        hold_up(handle, fixture.send, fixture.late);
        cases[i / 2](&fixture);
        tutti_buffer_destroy(fixture.send);
        tutti_buffer_destroy(fixture.recv);
        tutti_buffer_destroy(fixture.other);
        CHECK_OK(tutti_comm_wait(handle->comm));
    }
    handle_destroy_streams(handle, fixture.late);
    handle_destroy_streams(handle, fixture.prompt);
}

/* A rank with an empty part still works in its peers' parts, through a mapping that goes with the
   buffer. These are too large to share one with others. */
static void destruction_of_empty_parts(struct handle *handle) {
    enum { LARGE = 300000 };
    tutti_stream late[3];
    handle_create_streams(handle, late);
    tutti_buffer *recv = values_distributed(handle, LARGE);
    for (int is_rooted = 0; is_rooted < 2; is_rooted++) {
        tutti_buffer *send = is_rooted ? values_rooted(handle, 1, LARGE)
                                       : values_variable(handle, (size_t[]){0, LARGE, 0});
        hold_up(handle, recv, late);
        CHECK_OK((is_rooted ? tutti_buffer_broadcast : tutti_buffer_allgather)(handle->comm, send,
                                                                               recv, late));
        tutti_buffer_destroy(send);
        CHECK_OK(tutti_comm_wait(handle->comm));
        values_check(handle, recv, (struct source){handle->round, 1, 0});
    }
    tutti_buffer_destroy(recv);
    handle_destroy_streams(handle, late);
}

/* Each call reads what the one before wrote, and so multiplies by the number of ranks. */
static void chain_in_a_group(struct handle *handle) {
    enum { LINKS = 4, FACTOR = 3 * 3 * 3 };
    tutti_buffer *buffers[LINKS + 1];
    uint32_t found[FEW];
    for (int i = LINKS; i >= 0; i--)
        buffers[i] = values_distributed(handle, FEW);
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < LINKS; i++)
        CHECK_OK(tutti_buffer_allreduce(handle->comm, buffers[i], buffers[i + 1], TUTTI_SUM, NULL));
    CHECK_OK(tutti_group_end());
    FOR_OWN_RANKS (rank, handle) {
        CHECK_OK(tutti_buffer_download(buffers[LINKS], rank, found, FEW));
        for (size_t i = 0; i < FEW; i++)
            CHECK(found[i] ==
                  FACTOR * values_at(handle, (struct source){handle->round, SUM_OF_RANKS, 0}, i));
    }
    for (int i = 0; i <= LINKS; i++)
        tutti_buffer_destroy(buffers[i]);
}

static void finished_on_return(struct handle *handle) {
    tutti_buffer *buffer = values_distributed(handle, MANY);
    CHECK_OK(tutti_buffer_allreduce(handle->comm, buffer, buffer, TUTTI_SUM, NULL));
    FOR_OWN_RANKS (rank, handle)
        for (size_t i = MANY; i-- > 0;)
            CHECK(((uint32_t *)tutti_buffer_pointer(buffer, rank))[i] ==
                  values_at(handle, (struct source){handle->round, SUM_OF_RANKS, 0}, i));
    tutti_buffer_destroy(buffer);
}

static void one_host_stream_for_two_ranks(struct handle *handle) {
    tutti_stream streams[3];
    handle_create_streams(handle, streams);
    CHECK_STATUS(tutti_buffer_barrier(handle->comm, (tutti_stream[]){streams[0], NULL, streams[0]}),
                 TUTTI_ERR_USAGE);
    CHECK_ERROR_SAYS("same stream");
    CHECK_OK(tutti_buffer_barrier(handle->comm, (tutti_stream[]){NULL, streams[1], NULL}));
    handle_destroy_streams(handle, streams);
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
