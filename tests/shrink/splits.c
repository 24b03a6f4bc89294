/* Faults between a split's two stages: the ranks have been sorted, but their child has not met. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shrink/suite.h"
#include "support/clock.h"

static int binds_to_go;
static void (*blow)(void);
static tutti_comm *unmet_child;

/* A rank names one Unix socket for each stage. */
__attribute__((visibility("default"))) int bind_or_strike(int, const struct sockaddr *,
                                                          socklen_t) __asm__("bind");

int bind_or_strike(int socket, const struct sockaddr *address, socklen_t length) {
    if (address->sa_family == AF_UNIX && binds_to_go > 0 && --binds_to_go == 0)
        blow();
    return (int)syscall(SYS_bind, socket, address, length);
}

/* The timeout outlasts the test, so only news of the death ends the others' wait. */
void killed_during_a_split(struct rank *rank) {
    tutti_comm *child;
    if (!process_may_signal())
        return;
    struct rank survivors = plot_begin(rank);
    rank_barrier(rank);
    blow = worker_die;
    binds_to_go = plot_strikes(rank) ? 2 : 0;
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_PEER_LOST);
    CHECK_STATUS(await_failure(rank), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank %d ", __builtin_ctz(((const struct plot *)rank->data)->victims));
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm));
    check_successor(&survivors);
}

static void abort_child(void) {
    tutti_comm_abort(unmet_child);
}

static void dawdle(void) {
    clock_sleep_ms(30);
}

/* The victim aborts while it still looks for rank 0. */
void aborted_during_a_split(struct rank *rank) {
    tutti_config config = rank_config();
    config.nonblocking = true;
    plot_begin(rank);
    blow = plot_strikes(rank) ? abort_child : dawdle;
    binds_to_go = 2;
    CHECK(tutti_comm_split(rank->comm, 0, 0, &config, &unmet_child) == TUTTI_IN_PROGRESS);
    tutti_comm_wait(unmet_child);
    CHECK_STATUS(await_failure(&(struct rank){.comm = unmet_child}), TUTTI_ERR_ABORTED);
    tutti_comm_destroy(unmet_child);
    CHECK_OK(tutti_comm_status(rank->comm));
}

/* Rank 0 has no child to wait for, and aborts the parent as soon as it can. */
void aborted_after_a_split(struct rank *rank) {
    struct rank others = plot_begin(rank);
    CHECK_OK(tutti_comm_split(rank->comm, plot_strikes(rank) ? -1 : 0, 0, NULL, &others.comm));
    if (plot_strikes(rank))
        tutti_comm_abort(rank->comm);
    else
        check_successor(&others);
}
