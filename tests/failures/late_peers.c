/* Once a copy-free call on the host has failed, its buffers are the caller's, whatever a peer that
   was held up in that call does later. A page without access holds the peer at a chosen place. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "failures/suite.h"

enum { RANKS = 3, LATE = RANKS - 1, SHARE = 384 << 10, BYTES = RANKS * SHARE, REUSED = 0x77 };

static struct {
    void *page;
    int signal; /* to raise; with 0 the thread sleeps */
    atomic_bool is_hit;
} trap;

static void hold_up(int number) {
    trap.is_hit = true;
    if (trap.signal)
        raise(trap.signal);
    else
        clock_sleep_ms(400);
    mprotect(trap.page, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
}

static void set_trap(unsigned char *address, int signal) {
    const struct sigaction action = {.sa_handler = hold_up, .sa_flags = SA_RESETHAND};
    trap.page = address - (uintptr_t)address % (size_t)getpagesize();
    trap.signal = signal;
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
    CHECK(mprotect(trap.page, (size_t)getpagesize(), PROT_NONE) == 0);
}

static void check_bytes(const unsigned char *bytes, unsigned char expected) {
    const size_t first = memory_first_other(bytes, BYTES, expected);
    CHECK_THAT(first == BYTES, "byte %zu is %#x and not %#x", first, bytes[first], expected);
}

static tutti_status allreduce(tutti_comm *comm, const void *send, void *recv, tutti_stream stream) {
    return tutti_allreduce(comm, send, recv, BYTES, TUTTI_U8, TUTTI_SUM, stream);
}

/* Another thread of the caller's, which writes to the same page as the start of `recv`. */
struct neighbour {
    volatile uint64_t *counter;
    atomic_bool stops;
    uint64_t counted;
};

static void *count_on(void *argument) {
    struct neighbour *neighbour = argument;
    for (*neighbour->counter = 0; !neighbour->stops; neighbour->counted++)
        ++*neighbour->counter;
    return NULL;
}

enum moment { IN_AN_ALLREDUCE, IN_AN_ALLGATHER, IN_A_REDUCE_SCATTER, BEFORE_IT_SHARES };

/* In a group, nothing looks for a failure between two calls. */
static tutti_status make_calls(const struct rank *rank, unsigned char *send, unsigned char *recv,
                               unsigned char *small, tutti_stream stream) {
    const enum moment moment = *(const enum moment *)rank->data;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allreduce(rank->comm, send, small, moment == BEFORE_IT_SHARES, TUTTI_U8,
                             TUTTI_SUM, stream));
    if (moment == IN_AN_ALLGATHER)
        CHECK_OK(tutti_allgather(rank->comm, send + LATE * SHARE, recv, SHARE, TUTTI_U8, stream));
    else if (moment == IN_A_REDUCE_SCATTER)
        CHECK_OK(tutti_reduce_scatter(rank->comm, send, recv, SHARE, TUTTI_U8, TUTTI_SUM, stream));
    else
        CHECK_OK(allreduce(rank->comm, send, recv, stream));
    return tutti_group_end();
}

static void fail_without(const struct rank *rank, pid_t late, unsigned char *send,
                         unsigned char *recv, unsigned char *small) {
    struct neighbour neighbour = {.counter = (uint64_t *)recv - 1};
    tutti_device *host;
    tutti_stream stream;
    pthread_t thread;
    CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
    CHECK_OK(tutti_stream_create(host, &stream));
    CHECK_OK(make_calls(rank, send, recv, small, stream));
    process_await_stop(late);
    clock_sleep_ms(50); /* the others finish their shares */
    CHECK(pthread_create(&thread, NULL, count_on, &neighbour) == 0);
    tutti_comm_abort(rank->comm);
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_ABORTED);
    neighbour.stops = true;
    pthread_join(thread, NULL);
    CHECK(*neighbour.counter == neighbour.counted);
    check_bytes(send, 1);
    tutti_stream_destroy(host, stream);
    tutti_device_close(host);
}

static void a_stopped_process(struct rank *rank) {
    enum { SKEW = 256 };
    const bool is_before = *(const enum moment *)rank->data == BEFORE_IT_SHARES;
    struct rank others = rank_subset(rank, rank->index == LATE, 0);
    struct memory small = memory_create(memory_fenced(TUTTI_HOST), 1);
    tutti_buffer *buffer = NULL;
    const pid_t late = process_of(rank, LATE);
    CHECK_OK(tutti_buffer_create(rank->comm, SKEW + 2 * BYTES, TUTTI_U8, &buffer));
    unsigned char *recv = (unsigned char *)tutti_buffer_pointer(buffer, rank->index) + SKEW;
    unsigned char *send = recv + BYTES;
    memset(send, 1, BYTES);
    tutti_status status = TUTTI_ERR_ABORTED;
    if (rank->index == LATE) {
        set_trap(is_before ? small.address : send + BYTES - SHARE / 2, SIGSTOP);
        status = make_calls(rank, send, recv, small.address, NULL);
    } else {
        fail_without(rank, late, send, recv, small.address);
        memset(recv, REUSED, 2 * BYTES);
        rank_barrier(&others);
        CHECK(kill(late, SIGCONT) == 0);
    }
    rank_barrier(rank);
    if (rank->index != LATE)
        check_bytes(recv, REUSED);
    rank_barrier(rank);
    CHECK_THAT(status == TUTTI_ERR_ABORTED, "the late rank got %s", tutti_status_name(status));

    tutti_comm *successor = NULL;
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &successor));
    rank_leave(rank);
    memset(recv, 2, BYTES);
    CHECK_OK(allreduce(successor, recv, recv, NULL));
    check_bytes(recv, 2 * RANKS);
    tutti_comm_destroy(successor);
    tutti_buffer_destroy(buffer);
    memory_destroy(&small);
}

static bool is_shared(const void *address) {
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512], *rest, kind = 0;
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        if (strtoull(line, &rest, 16) <= (uintptr_t)address &&
            strtoull(rest + 1, &rest, 16) > (uintptr_t)address)
            kind = rest[strlen(" rw-")];
    fclose(maps);
    return kind == 's';
}

static void a_dead_process_costs_no_copy(struct rank *rank) {
    tutti_buffer *buffer = NULL;
    CHECK_OK(tutti_buffer_create(rank->comm, BYTES, TUTTI_U8, &buffer));
    unsigned char *data = tutti_buffer_pointer(buffer, rank->index);
    if (rank->index == LATE) {
        worker_announce_death();
        set_trap(data + BYTES - SHARE / 2, SIGKILL);
    }
    CHECK_STATUS(allreduce(rank->comm, data, data, NULL), TUTTI_ERR_PEER_LOST);
    CHECK(is_shared(data));
    tutti_buffer_destroy(buffer);
}

static void a_slow_thread(struct rank *rank) {
    const bool is_registered = *(const bool *)rank->data;
    const tutti_config config = rank_config();
    struct memory plain = memory_create(memory_fenced(TUTTI_HOST), 2 * BYTES);
    tutti_buffer *buffer = NULL;
    tutti_device *host;
    tutti_stream streams[2];
    tutti_comm *all;
    CHECK_OK(tutti_comm_create_local((int[]){TUTTI_HOST, TUTTI_HOST}, 2, &config, &all));
    CHECK_OK(is_registered
                 ? tutti_buffer_import(all, (void *[]){plain.address, plain.address + BYTES},
                                       (size_t[]){BYTES, BYTES}, 2, TUTTI_U8, &buffer)
                 : tutti_buffer_create(all, BYTES, TUTTI_U8, &buffer));
    unsigned char *parts[] = {tutti_buffer_pointer(buffer, 0), tutti_buffer_pointer(buffer, 1)};
    CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
    set_trap(parts[1] + BYTES - SHARE / 2, 0);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tutti_stream_create(host, &streams[i]));
        CHECK_OK(allreduce(tutti_comm_member(all, i), parts[i], parts[i], streams[i]));
    }
    while (!trap.is_hit)
        clock_sleep_ms(1);
    tutti_comm_abort(all);
    CHECK_STATUS(tutti_comm_wait(tutti_comm_member(all, 0)), TUTTI_ERR_ABORTED);
    memset(parts[0], REUSED, BYTES);
    CHECK_STATUS(tutti_comm_wait(tutti_comm_member(all, 1)), TUTTI_ERR_ABORTED);
    check_bytes(parts[0], REUSED);
    tutti_buffer_destroy(buffer);
    tutti_comm_destroy(all);
    for (int i = 0; i < 2; i++)
        tutti_stream_destroy(host, streams[i]);
    tutti_device_close(host);
    memory_destroy(&plain);
}

enum { FLAGS = HOST_ONLY | OWN_PROCESSES };

#define STOPPED(name, where)                                                                       \
    {                                                                                              \
        "late peer: stopped " name, a_stopped_process, RANKS, FLAGS | OWN_COMM, QUIET,             \
            .applies = on_default_route, .data = &(const enum moment) {                            \
            where                                                                                  \
        }                                                                                          \
    }
#define SLOW(name, is_registered)                                                                  \
    {                                                                                              \
        "late peer: a slow thread in " name, a_slow_thread, 1, FLAGS | NO_COMM, QUIET,             \
            .applies = on_default_route, .data = &(const bool) {                                   \
            is_registered                                                                          \
        }                                                                                          \
    }

const struct test late_peer_tests[] = {
    STOPPED("in an allreduce", IN_AN_ALLREDUCE),
    STOPPED("in an allgather", IN_AN_ALLGATHER),
    STOPPED("in a reduce-scatter", IN_A_REDUCE_SCATTER),
    STOPPED("before it shares its buffers", BEFORE_IT_SHARES),
    {"late peer: SIGKILL in an allreduce", a_dead_process_costs_no_copy, RANKS, FLAGS | OWN_COMM,
     QUIET, .applies = on_default_route},
    SLOW("owned memory", false),
    SLOW("registered memory", true),
    {0},
};
