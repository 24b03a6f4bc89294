/* Compares and times the calls on a GPU transport, whose moves the host never sees.

   A small kernel runs before and after each collective, and each batch of sends and receives. The
   first writes what the ranks compare, and shows in host memory that the call has started. The
   second compares, and holds the stream if the call has failed. So replays need no host code, and
   the control thread needs no CUDA call, which a thread that waits for the GPU could block. */
#ifndef CORE_NET_CHECK_H
#define CORE_NET_CHECK_H

#include "core/net/label.h"
#include "device/check_args.h"

struct net;

/* Something that goes on for as long as the control thread sees one value. */
struct observation {
    uint64_t value;
    int64_t since;
};

/* For how long it has gone on. A value of 0 is nothing. */
static inline int64_t observe(struct observation *observation, uint64_t value, int64_t now) {
    if (value == 0 || value != observation->value)
        *observation = (struct observation){value, now};
    return now - observation->since;
}

/* The call that has run for longest, on one channel. */
struct running_call {
    int64_t time;
    uint64_t number, hash; /* the number is 0 for a send or receive */
    int peer;              /* or -1 */
};

struct check {
    struct check_dev_comm dev_comm;
    const struct call *call; /* the collective that is being queued */
    struct observation collective;
    /* The labels of a batch's first transfer on each queue, and so on. A queue runs one batch at a
       time, so all its batches use the same ones, in graphs too. */
    struct label_slot *_Atomic slots[2][TUTTI_MAX_GPU_RANKS];
    struct label_page *pages;
    size_t free_slots; /* of the newest page */
};

/* Whole collectives that run side by side, and share one check. */
struct fusion {
    size_t count;
    const struct call *calls[MAX_FUSED_CALLS];
};

/* check_collective.c. The ranks sum a word that stands for their call, which gives a known sum if
   all calls are equal. That takes log(ranks) rounds, beside the data if the call goes whole. */
void check_before_collective(struct net *net, const struct call *call, bool is_composed);
void check_before_fusion(struct net *net, const struct fusion *fusion);
void check_after_collective(struct net *net, bool is_composed, bool may_be_hierarchical);
bool check_goes_whole(const struct net *net);
tutti_status check_collective_status(struct net *net, bool may_wait);
struct running_call check_running_collective(struct net *net, int64_t now);

/* check_transfers.c. Each send's label goes ahead of its data. This queues both. */
void check_transfers(struct net *net, const struct call *calls, size_t count);
/* `looks_early` is for transfers that may never end, as when their lengths differ. */
tutti_status check_transfers_status(struct net *net, bool may_wait, bool looks_early);
struct running_call check_running_transfer(struct net *net, int64_t now);
void check_free_labels(struct net *net);

#endif
