/* The table of collectives. Counts and bus factors are those of nccl-tests. */
#include "collectives.h"

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "options.h"

static double all_once(double ranks) {
    return 1;
}

static double peers_once(double ranks) {
    return (ranks - 1) / ranks;
}

static double peers_twice(double ranks) {
    return 2 * peers_once(ranks);
}

static struct origin all_reduce(int share, int root) {
    return (struct origin){EVERY_RANK, 0};
}

static struct origin reduce(int share, int root) {
    return (struct origin){job.rank == root ? EVERY_RANK : NO_RANK, 0};
}

static struct origin reduce_scatter(int share, int root) {
    return (struct origin){EVERY_RANK, job.rank};
}

static struct origin broadcast(int share, int root) {
    return (struct origin){root, 0};
}

static struct origin gather(int share, int root) {
    return (struct origin){job.rank == root ? share : NO_RANK, 0};
}

static struct origin all_gather(int share, int root) {
    return (struct origin){share, 0};
}

static struct origin scatter(int share, int root) {
    return (struct origin){root, job.rank};
}

static struct origin alltoall(int share, int root) {
    return (struct origin){share, job.rank};
}

static struct origin ring(int share, int root) {
    return (struct origin){job_neighbour(-1), 0};
}

static struct origin nothing(int share, int root) {
    return (struct origin){NO_RANK, 0};
}

/* A collective and its variable form. */
#define BOTH_FORMS(id, name, alias, ...)                                                           \
    [id] = {name, alias, peers_once, __VA_ARGS__},                                                 \
    [id##V] = {name "v",    alias "v",      peers_once,                                            \
               __VA_ARGS__, .uneven = true, .lacks_in_place = id##V == ALLTOALLV}

const struct collective collectives[COLLECTIVE_COUNT] = {
    [ALL_REDUCE] = {"all_reduce", "allreduce", peers_twice, all_reduce, .has_op = true},
    [ALL_REDUCE_RMS_NORM] = {"all_reduce_rms_norm", "allreduce_rms_norm", peers_twice, all_reduce,
                             .has_op = false},
    [EXPERTS_ROUND_TRIP] = {"experts", "experts", all_once, all_reduce, .has_op = false},
    [REDUCE] = {"reduce", "reduce", all_once, reduce, .has_op = true, .has_root = true},
    [BROADCAST] = {"broadcast", "broadcast", all_once, broadcast, .has_root = true},
    [SENDRECV] = {"sendrecv", "sendrecv", all_once, ring, .lacks_in_place = true},
    [BARRIER] = {"barrier", "barrier", all_once, nothing, .lacks_in_place = true},
    BOTH_FORMS(GATHER, "gather", "gather", gather, .recv = SHARE_PER_RANK, .has_root = true),
    BOTH_FORMS(SCATTER, "scatter", "scatter", scatter, .send = SHARE_PER_RANK, .has_root = true),
    BOTH_FORMS(ALL_GATHER, "all_gather", "allgather", all_gather, .recv = SHARE_PER_RANK),
    BOTH_FORMS(REDUCE_SCATTER, "reduce_scatter", "reduce_scatter", reduce_scatter,
               .send = SHARE_PER_RANK, .has_op = true),
    BOTH_FORMS(ALLTOALL, "alltoall", "alltoall", alltoall, .send = SHARE_PER_RANK,
               .recv = SHARE_PER_RANK),
};

static int share_count(enum shares shares) {
    return shares == SHARE_PER_RANK ? job.size : 1;
}

static size_t bytes_per_count(const struct call *call) {
    const struct collective *collective = &collectives[call->collective];
    enum shares longer = collective->send == ONE_SHARE ? collective->recv : collective->send;
    return share_count(longer) * types[call->type].bytes;
}

void call_fit(struct call *call, size_t bytes) {
    call->count = bytes / bytes_per_count(call);
    if (has_rows(call->collective))
        call->count -= call->count % (size_t)options.width;
}

size_t call_bytes(const struct call *call) {
    return call->count * bytes_per_count(call);
}

/* The elements before a share. Of uneven shares the first has the mean length, and the others grow
   in equal steps from nothing to twice that. */
static size_t share_start(const struct call *call, int share) {
    if (!collectives[call->collective].uneven || share == 0 || share == job.size)
        return share * call->count;
    if (job.size == 2)
        return call->count / 2;
    return call->count + call->count * (share - 1) * (share - 2) / (job.size - 2);
}

/* Packs the lengths of the shares `first`, `first + step` and so on, round the ranks. */
static void lay_out(struct layout *layout, const struct call *call, enum shares shares, int first,
                    int step) {
    if (!layout->counts) {
        layout->counts = allocate(job.size, sizeof(size_t));
        layout->offsets = allocate(job.size, sizeof(size_t));
    }
    layout->shares = share_count(shares);
    size_t offset = 0;
    for (int i = 0; i < layout->shares; i++) {
        int share = (first + i * step + job.size) % job.size;
        layout->counts[i] = share_start(call, share + 1) - share_start(call, share);
        layout->offsets[i] = offset;
        offset += layout->counts[i];
    }
}

static void lay_out_both(struct call *call) {
    static _Thread_local struct layout sent, received;
    enum shares send = collectives[call->collective].send;
    enum shares recv = collectives[call->collective].recv;
    if (send == SHARE_PER_RANK && recv == SHARE_PER_RANK) {
        /* A pair's length follows from its distance, so every rank has the same total. */
        lay_out(&sent, call, send, -job.rank, 1);
        lay_out(&received, call, recv, job.rank, -1);
    } else {
        lay_out(&sent, call, send, send == ONE_SHARE ? job.rank : 0, 1);
        lay_out(&received, call, recv, recv == ONE_SHARE ? job.rank : 0, 1);
    }
    call->sent = sent;
    call->received = received;
}

void call_place(struct call *call, char *send_area, char *recv_area) {
    const struct collective *collective = &collectives[call->collective];
    lay_out_both(call);
    if (call->in_place && collective->lacks_in_place) {
        call->in_place = false;
        call->unchecked = true;
    }
    call->send = call->in_place ? recv_area : send_area;
    call->recv = recv_area;
    if (!call->in_place || collective->send == collective->recv)
        return;
    /* In place, the shorter buffer is this rank's share of the longer. */
    size_t own_share = share_start(call, job.rank) * types[call->type].bytes;
    if (collective->send == ONE_SHARE)
        call->send += own_share;
    else
        call->recv += own_share;
}
