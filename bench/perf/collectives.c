/* The table of collectives. Counts and bus factors are those of nccl-tests. */
#include "collectives.h"

#include "team.h"

static double all_once(double ranks) {
    (void)ranks;
    return 1;
}

static double peers_shares_once(double ranks) {
    return (ranks - 1) / ranks;
}

static double peers_shares_twice(double ranks) {
    return 2 * peers_shares_once(ranks);
}

static struct origin all_reduce_origin(int rank, int share, int root) {
    (void)rank, (void)root;
    return (struct origin){EVERY_RANK, share};
}

static struct origin broadcast_origin(int rank, int share, int root) {
    (void)rank;
    return (struct origin){root, share};
}

static struct origin gather_origin(int rank, int share, int root) {
    return (struct origin){rank == root ? share : NO_RANK, 0};
}

const struct collective collectives[COLLECTIVE_COUNT] = {
    [ALL_REDUCE] = {"all_reduce", "allreduce", .has_op = true, .send = ONE_SHARE, .recv = ONE_SHARE,
                    .bus_factor = peers_shares_twice, .origin = all_reduce_origin},
    [BROADCAST] = {"broadcast", "broadcast", .has_root = true, .send = ONE_SHARE, .recv = ONE_SHARE,
                   .bus_factor = all_once, .origin = broadcast_origin},
    [GATHER] = {"gather", "gather", .has_root = true, .send = ONE_SHARE, .recv = SHARE_PER_RANK,
                .bus_factor = peers_shares_once, .origin = gather_origin},
};

int share_count(enum shares shares) {
    return shares == SHARE_PER_RANK ? team.size : 1;
}

static size_t bytes_per_count(const struct call *call) {
    const struct collective *collective = &collectives[call->collective];
    enum shares longer = collective->send == ONE_SHARE ? collective->recv : collective->send;
    return share_count(longer) * types[call->type].bytes;
}

void call_fit(struct call *call, size_t bytes) {
    call->count = bytes / bytes_per_count(call);
}

size_t call_bytes(const struct call *call) {
    return call->count * bytes_per_count(call);
}

void call_place(struct call *call, char *send_area, char *recv_area) {
    const struct collective *collective = &collectives[call->collective];
    call->send = call->in_place ? recv_area : send_area;
    call->recv = recv_area;
    if (!call->in_place || collective->send == collective->recv)
        return;
    /* In place, the shorter buffer is this rank's share of the longer. */
    size_t own_share = team.rank * call->count * types[call->type].bytes;
    if (collective->send == ONE_SHARE)
        call->send += own_share;
    else
        call->recv += own_share;
}
