/* Long messages, which the receiver reads from the sender's memory where the kernel lets it. */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "shm/suite.h"
#include "support/process.h"
#include "support/worker.h"

enum { COUNT = 300001, BYTES = COUNT * sizeof(int) };

static int reads, refusals, reads_allowed = INT_MAX;
static size_t bytes_read;
static bool reads_a_stranger;
static void (*before_a_read)(void);

__attribute__((visibility("default"))) ssize_t
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                 const struct iovec *remote, unsigned long remote_count, unsigned long flags) {
    if (reads++ >= reads_allowed) {
        refusals++;
        errno = EPERM;
        return -1;
    }
    if (before_a_read && local->iov_len > 0)
        before_a_read();
    const ssize_t done = syscall(SYS_process_vm_readv, reads_a_stranger ? getpid() : pid, local,
                                 local_count, remote, remote_count, flags);
    refusals += done < 0;
    bytes_read += done < 0 ? 0 : local->iov_len;
    return done;
}

static void run_ring(struct rank *rank) {
    const struct call calls[] = {
        {SEND, COUNT, TUTTI_I32, .root = (rank->index + 1) % rank->size},
        {RECV, COUNT, TUTTI_I32, .root = (rank->index + rank->size - 1) % rank->size}};
    batch_run_group(rank, calls, LENGTH(calls));
}

/* Collective. Otherwise the test is skipped. */
static bool peers_can_read(const struct rank *rank) {
    int value, *addresses[TUTTI_MAX_NODE_RANKS];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* only Yama knows it */
    rank_allgather(rank, &(int *){&reads}, addresses, sizeof *addresses);
    const struct iovec local = {&value, sizeof value}, remote = {addresses[0], sizeof value};
    const bool is_forbidden = rank_any(
        rank, syscall(SYS_process_vm_readv, process_of(rank, 0), &local, 1, &remote, 1, 0) < 0);
    if (is_forbidden)
        worker_skip("the kernel forbids reading another process");
    return !is_forbidden;
}

static void copied_once(struct rank *rank) {
    if (!peers_can_read(rank))
        return;
    run_ring(rank);
    run_ring(rank);
    CHECK_THAT(bytes_read == 2 * (size_t)BYTES, "%zu bytes were read, with %d refusals", bytes_read,
               refusals);
}

/* The rest of the message is staged, and so are later ones. */
static void refused(struct rank *rank) {
    reads_allowed = *(const int *)rank->data;
    if (!peers_can_read(rank))
        return;
    run_ring(rank);
    run_ring(rank);
    CHECK(refusals == 1 && bytes_read < BYTES && (bytes_read > 0) == (reads_allowed > 1));
}

/* As between containers, where the sender's id is that of some other process. */
static void the_id_is_a_strangers(struct rank *rank) {
    reads_a_stranger = true;
    run_ring(rank);
    CHECK(reads == 1 && bytes_read == 0);
}

static struct rank *own_rank;

/* Rank 0 gives up and reuses its buffer, just as rank 1 is about to make the last read of it. */
static void stage_a_reuse(void) {
    if (own_rank->index != 0 && bytes_read + (64 << 10) < BYTES)
        return;
    before_a_read = NULL;
    rank_barrier(own_rank);
    if (own_rank->index == 0)
        tutti_comm_abort(own_rank->comm);
    else
        rank_barrier(own_rank);
}

static void the_sender_gives_up(struct rank *rank) {
    static int message[COUNT], received[COUNT];
    own_rank = rank;
    before_a_read = stage_a_reuse;
    if (!peers_can_read(rank))
        return;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_send(rank->comm, message, COUNT, TUTTI_I32, !rank->index, NULL));
    CHECK_OK(tutti_recv(rank->comm, received, COUNT, TUTTI_I32, !rank->index, NULL));
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ABORTED);
    if (rank->index == 0) {
        memset(message, 0xff, BYTES);
        rank_barrier(rank);
    }
    rank_barrier(rank);
}

#define SINGLE_COPY(name, body, ranks, ...)                                                        \
    {                                                                                              \
        "single copy: " name, body, ranks, OWN_PROCESSES | OWN_COMM, SMALL_CHUNKS " " QUIET,       \
            .data = __VA_ARGS__                                                                    \
    }

const struct test single_copy_tests[] = {
    SINGLE_COPY("a ring", copied_once, 3, NULL),
    SINGLE_COPY("the kernel forbids it", refused, 3, &(const int){0}),
    SINGLE_COPY("a read fails midway", refused, 2, &(const int){4}),
    SINGLE_COPY("the sender's id is a stranger's", the_id_is_a_strangers, 2, NULL),
    SINGLE_COPY("the sender gives up and reuses its buffer", the_sender_gives_up, 2, NULL),
    {0},
};
