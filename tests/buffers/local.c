/* The handle that drives all ranks, and its members. */
#include <pthread.h>
#include <string.h>

#include "buffers/suite.h"
#include "support/batch.h"
#include "support/clock.h"
#include "support/threads.h"

static void bad_creations(struct handle *handle) {
    const int own = handle->devices[0], many[TUTTI_MAX_NODE_RANKS + 1] = {0};
    tutti_config config = rank_config();
    tutti_comm *made = handle->comm;
    CHECK_STATUS(tutti_comm_create_local(NULL, 0, NULL, &made), TUTTI_ERR_EMPTY_WORLD);
    CHECK(!made);
    CHECK_STATUS(tutti_comm_create_local(&own, -1, NULL, &made), TUTTI_ERR_EMPTY_WORLD);
    CHECK_STATUS(tutti_comm_create_local(NULL, 2, NULL, &made), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_create_local(&own, 1, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_create_local(many, LENGTH(many), NULL, &made), TUTTI_ERR_UNSUPPORTED);
    CHECK_STATUS(tutti_comm_create_local((int[]){TUTTI_HOST, 0}, 2, NULL, &made),
                 TUTTI_ERR_DEVICE_MISMATCH);
    for (int nonblocking = 0; nonblocking < 2; nonblocking++) {
        config.nonblocking = nonblocking;
        const int devices[] = {own == TUTTI_HOST ? -7 : own, -7, 4000};
        CHECK_STATUS(tutti_comm_create_local(devices, own == TUTTI_HOST ? 2 : 3, &config, &made),
                     TUTTI_ERR_NO_DEVICE);
        CHECK(!made);
    }
    config.transports = "pigeon";
    CHECK_STATUS(tutti_comm_create_local(handle->devices, 3, &config, &made), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("pigeon");
}

static void members(struct handle *handle) {
    const bool is_local = handle_is_local(handle);
    CHECK(tutti_comm_size(handle->comm) == 3 &&
          tutti_comm_member_count(handle->comm) == handle->count);
    for (int rank = -1; rank <= 3; rank++) {
        tutti_comm *member = tutti_comm_member(handle->comm, rank);
        CHECK((member != NULL) == (rank >= handle->first && rank < handle->first + handle->count));
        if (!member)
            continue;
        CHECK((member == handle->comm) == !is_local && tutti_comm_member(member, rank) == member);
        CHECK(tutti_comm_rank(member) == rank && tutti_comm_size(member) == 3);
        CHECK(tutti_comm_member_count(member) == 1);
        if (is_local) {
            CHECK(tutti_comm_device(member) == handle->devices[rank]);
            tutti_comm_destroy(member);
        }
    }
    CHECK(!tutti_comm_member(NULL, 0) && tutti_comm_member_count(NULL) == 0);
    values_run_sample(handle);
}

static void queries(struct handle *handle) {
    size_t gpu_bytes = 0, host_bytes = 0, gpu_part = 0, host_part = 0;
    char text[4096];
    CHECK(tutti_comm_rank(handle->comm) == -1);
    CHECK(tutti_comm_device(handle->comm) ==
          (handle->devices[1] == handle->devices[0] ? handle->devices[0] : TUTTI_ANY_GPU));
    CHECK(tutti_comm_describe(handle->comm, text, sizeof text) > 0);
    CHECK(strstr(text, "rank 2: ") && strstr(text, "allreduce "));
    CHECK_OK(tutti_comm_memory(handle->comm, &gpu_bytes, &host_bytes));
    CHECK(host_bytes > 0);
    FOR_OWN_RANKS (rank, handle) {
        CHECK_OK(tutti_comm_memory(tutti_comm_member(handle->comm, rank), &gpu_part, &host_part));
        gpu_bytes -= gpu_part;
        host_bytes -= host_part;
    }
    CHECK(gpu_bytes == 0 && host_bytes == 0);
    CHECK_OK(tutti_comm_status(handle->comm));
    CHECK_OK(tutti_comm_wait(handle->comm));
}

static void pointer_calls_are_refused(struct handle *handle) {
    const struct rank all = {.size = handle->size, .comm = handle->comm};
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++) {
        CHECK_STATUS(call_issue(&(struct call){.collective = id}, &all, NULL, NULL, NULL),
                     TUTTI_ERR_USAGE);
        CHECK_ERROR_SAYS("tutti_comm_member");
    }
    values_run_sample(handle);
}

static void always_blocks(struct handle *handle) {
    struct handle made = *handle, child = *handle;
    tutti_config config = rank_config();
    config.nonblocking = true;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_comm_create_local(handle->devices, handle->size, &config, &made.comm));
    CHECK_OK(tutti_comm_split(made.comm, 5, 1, NULL, &child.comm));
    CHECK_OK(tutti_group_end());
    values_run_sample(&made);
    handle_leave(&made);
    CHECK(handle_is_local(&child) && tutti_comm_size(child.comm) == handle->size);
    FOR_OWN_RANKS (rank, handle)
        CHECK(tutti_comm_device(tutti_comm_member(child.comm, rank)) == handle->devices[rank]);
    values_run_sample(&child);
    handle_leave(&child);

    child.comm = handle->comm;
    CHECK_OK(tutti_comm_split(handle->comm, -1, 0, NULL, &child.comm));
    CHECK(!child.comm);
}

static void *abort_soon(void *comm) {
    clock_sleep_ms(20);
    tutti_comm_abort(comm);
    return NULL;
}

/* The last rank waits for a send that never comes. */
static void abort_ends_a_wait(struct handle *handle) {
    tutti_buffer *buffer = values_distributed(handle, FEW);
    tutti_stream streams[3];
    tutti_comm *child = NULL;
    pthread_t thread;
    handle_create_streams(handle, streams);
    CHECK(pthread_create(&thread, NULL, abort_soon, handle->comm) == 0);
    const tutti_status status = tutti_buffer_transfer(tutti_comm_member(handle->comm, 2), buffer, 0,
                                                      buffer, 2, &streams[2]);
    CHECK(status == TUTTI_OK || status == TUTTI_ERR_ABORTED);
    CHECK_STATUS(tutti_comm_wait(handle->comm), TUTTI_ERR_ABORTED);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK_STATUS(tutti_comm_status(handle->comm), TUTTI_ERR_ABORTED);
    CHECK_STATUS(tutti_comm_split(handle->comm, 0, 0, NULL, &child), TUTTI_ERR_ABORTED);
    FOR_OWN_RANKS (rank, handle)
        CHECK_STATUS(tutti_comm_status(tutti_comm_member(handle->comm, rank)), TUTTI_ERR_ABORTED);
    handle_destroy_streams(handle, streams);
    tutti_buffer_destroy(buffer);
}

struct common {
    const struct handle *handle;
    tutti_buffer *buffer, *members[TUTTI_MAX_NODE_RANKS];
    uint32_t rounds[TUTTI_MAX_NODE_RANKS];
};

static void member_thread(struct rank *rank) {
    struct common *common = (struct common *)rank->data;
    struct handle own = {rank, tutti_comm_member(common->handle->comm, rank->index), rank->size,
                         rank->index, .count = 1};
    rank->comm = own.comm;
    batch_finish(batch_create_random(rank, memory_plain(rank->device), 20, 1 << 18));
    values_run_sample(&own);
    CHECK_OK(tutti_buffer_allreduce(own.comm, common->buffer, common->buffer, TUTTI_SUM, NULL));
    common->members[rank->index] = values_distributed(&own, FEW);
    common->rounds[rank->index] = own.round;

    struct rank child = rank_split(rank, rank->index % 2, 0);
    batch_run_sample(&child);
    rank_leave(&child);
}

static void a_thread_for_each_member(struct handle *handle) {
    struct common common = {handle, .buffer = values_distributed(handle, MANY)};
    struct rank process = *handle->process;
    process.data = &common;
    threads_run(&process, handle->size, member_thread);
    values_check(handle, common.buffer, (struct source){handle->round, SUM_OF_RANKS, 0});

    tutti_buffer *first = common.members[0];
    CHECK_STATUS(tutti_buffer_allreduce(handle->comm, first, first, TUTTI_SUM, NULL),
                 TUTTI_ERR_FOREIGN_BUFFER);
    CHECK_STATUS(
        tutti_buffer_allreduce(tutti_comm_member(handle->comm, 1), first, first, TUTTI_SUM, NULL),
        TUTTI_ERR_FOREIGN_BUFFER);
    /* Rank 0 now has room where the others do not. */
    tutti_buffer_destroy(first);
    handle->round += common.rounds[0];
    values_run_sample(handle);
    for (int rank = 1; rank < handle->size; rank++) {
        values_check_range(handle, common.members[rank], rank, 0, FEW,
                           (struct source){common.rounds[rank], rank, 0});
        tutti_buffer_destroy(common.members[rank]);
    }
    tutti_buffer_destroy(common.buffer);
}

const struct test local_tests[] = {
    LOCAL("bad local communicators", bad_creations, 3, 0, 0, ),
    BOTH_WAYS("members", members, 0, ),
    LOCAL("queries of all ranks", queries, 3, 0, 0, ),
    LOCAL("pointer calls on all ranks", pointer_calls_are_refused, 3, 0, 0, ),
    LOCAL("creating and splitting all ranks", always_blocks, 3, 0, 0, ),
    LOCAL("aborting all ranks", abort_ends_a_wait, 3, 0, LIGHT, .settings = QUIET),
    LOCAL("a thread for each member", a_thread_for_each_member, 4, 0, LIGHT, ),
    {0},
};
