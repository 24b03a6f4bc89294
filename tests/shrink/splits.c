/* A death between a split's two stages: the ranks have been sorted, but their child has not met. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shrink/suite.h"

static int binds_to_live;

/* A rank names one Unix socket for each stage. */
__attribute__((visibility("default"))) int bind_or_die(int, const struct sockaddr *,
                                                       socklen_t) __asm__("bind");

int bind_or_die(int socket, const struct sockaddr *address, socklen_t length) {
    if (address->sa_family == AF_UNIX && binds_to_live > 0 && --binds_to_live == 0)
        die();
    return (int)syscall(SYS_bind, socket, address, length);
}

/* The timeout outlasts the trial, so only news of the death ends the others' wait. */
void killed_during_a_split(struct rank *rank) {
    tutti_comm *child;
    if (!may_kill())
        return;
    struct rank survivors = plot_begin(rank);
    rank_barrier(rank);
    binds_to_live = plot_strikes(rank) ? 2 : 0;
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_PEER_LOST);
    CHECK_STATUS(await_failure(rank), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("rank %d ", __builtin_ctz(((const struct plot *)rank->data)->victims));
    CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &survivors.comm));
    check_successor(&survivors);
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
