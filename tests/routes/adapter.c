/* The threads on which the library calls a transport. */
#include <sched.h>
#include <tutti/device.h>

#include "routes/spy.h"
#include "support/batch.h"
#include "support/gpu.h"

static const struct call sum = {ALLREDUCE, 100000, .type = TUTTI_F32};

static void join(struct rank *rank, uint32_t flags) {
    tutti_transport transport = spy_transport();
    transport.flags = flags;
    CHECK_OK(spy_join(rank, &transport, "spy"));
}

static void two_communicators_on_the_calling_thread(struct rank *rank) {
    enum { CALLS = 6 };
    struct rank duplicate = *rank;
    join(rank, TUTTI_TRANSPORT_CALLING_THREAD);
    join(&duplicate, TUTTI_TRANSPORT_CALLING_THREAD);
    struct batch *batches[] = {
        batch_create_random(rank, memory_plain(rank->device), CALLS, 65536),
        batch_create_random(&duplicate, memory_plain(rank->device), CALLS, 65536)};
    /* Host ranks list them in opposite orders, so they must run at once. */
    const int first = rank->device == TUTTI_HOST ? rank->index % 2 : 0;
    CHECK_OK(tutti_group_begin());
    batch_issue_all(batches[first], rank->stream);
    batch_issue_all(batches[!first], rank->stream);
    CHECK_OK(tutti_group_end());
    for (size_t i = 0; i < LENGTH(batches); i++) {
        batch_verify(batches[i]);
        batch_destroy(batches[i]);
    }
    rank_leave(&duplicate);
    CHECK(spy.starts > 0 && spy.on_other_threads == 0);
}

static void on_a_host_stream(struct rank *rank) {
    const uint32_t *flags = rank->data;
    tutti_device *host;
    tutti_stream stream;
    join(rank, *flags);
    CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
    CHECK_OK(tutti_stream_create(host, &stream));
    struct batch *batch = batch_create(rank, memory_plain(rank->device), &sum, 1);
    batch_issue_all(batch, stream);
    /* A thread that waited for the call might run it. */
    while (tutti_stream_query(host, stream) == TUTTI_IN_PROGRESS)
        sched_yield();
    batch_verify(batch);
    batch_destroy(batch);
    CHECK((spy.on_other_threads == 0) == (*flags == TUTTI_TRANSPORT_CALLING_THREAD));
    tutti_stream_destroy(host, stream);
    tutti_device_close(host);
}

/* On a GPU, each has a proxy thread and a kernel that must run beside the other's. */
static void ranks_of_one_process(struct rank *rank) {
    enum { RANKS = 2 };
    const int devices[RANKS] = {rank->device, rank->device};
    struct memory memory = memory_create(memory_plain(rank->device), RANKS);
    tutti_config config = rank_config();
    tutti_stream streams[RANKS] = {rank->stream, rank->stream ? gpu_stream_create() : NULL};
    tutti_comm *all;
    config.transports = "socket";
    CHECK_OK(tutti_transport_register(tutti_plugin()));
    CHECK_OK(tutti_comm_create_local(devices, RANKS, &config, &all));
    memory_fill(&memory, 3);
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < RANKS; i++) {
        tutti_comm *member = tutti_comm_member(all, i);
        CHECK_OK(tutti_allreduce(member, memory.address + i, memory.address + i, 1, TUTTI_U8,
                                 TUTTI_SUM, streams[i]));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(all));
    memory_download(&memory);
    CHECK(memory.image[0] == 6 && memory.image[1] == 6);
    tutti_comm_destroy(all);
    if (streams[1])
        gpu_stream_destroy(streams[1]);
    memory_destroy(&memory);
}

#define QUIET "TUTTI_LOG=off"

static const uint32_t any_thread = 0, calling_thread = TUTTI_TRANSPORT_CALLING_THREAD;

const struct test adapter_tests[] = {
    {"two communicators on the calling thread", two_communicators_on_the_calling_thread, 2,
     SPY_FLAGS, .settings = QUIET},
    {"ranks of one process", ranks_of_one_process, 1, SPY_FLAGS, .settings = QUIET},
    {"a host stream runs the transport", on_a_host_stream, 2, SPY_FLAGS | HOST_ONLY,
     .data = &any_thread},
    {"a host stream leaves it on the calling thread", on_a_host_stream, 2, SPY_FLAGS | HOST_ONLY,
     .data = &calling_thread},
    {0},
};
