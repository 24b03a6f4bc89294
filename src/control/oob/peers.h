/* How one rank reaches the others of its communicator, apart from the data: through memory that its
   node's ranks share, and through links to ranks of other nodes (links.h). */
#ifndef CONTROL_OOB_PEERS_H
#define CONTROL_OOB_PEERS_H

#include "control/boot/layout.h"
#include "control/oob/context.h"

struct node_info {
    struct addresses addresses;
    int original_node; /* its number before any shrink */
};

/* A split may run beside an allocation, so each has a channel. Set-up uses the first. */
enum oob_channel { OOB_MAIN, OOB_SPLIT, OOB_CHANNELS };

/* Who is at fault, and in which collective: 0 for none, or whichever each rank is in. */
#define ANY_CALL UINT64_MAX
struct blame {
    uint64_t call;
    const int *ranks;
    int count;
};

/* A bit for each rank follows, set for those at fault. */
struct failure {
    struct error error;
    uint64_t call;
    uint64_t exchanges[OOB_CHANNELS]; /* the last that the rank which posted it had finished */
};

/* A range of splits is its first number, shifted by this, plus its length. A split counts its steps
   and exchanges from its shifted number too. */
enum { SPLIT_SHIFT = 24, OOB_SLOT_BYTES = 700 };

/* The head of the shared memory. */
struct node_state {
    _Atomic uint32_t news;              /* counts what the control threads must see at once */
    _Atomic uint32_t wakeups, sleepers; /* of peers_sleep */
    _Atomic bool is_failure_claimed;
    _Atomic int32_t status;    /* of the communicator's first failure; stored after that */
    _Atomic uint64_t eviction; /* the gravest enum eviction that another node has sent */
    /* Ranges of numbers. Ranks can be unsure of two first ones at once, an odd and an even one. */
    _Atomic uint64_t aborted_splits[2];
    _Atomic uint64_t grow_outcome; /* twice the last one's split number, plus 1 for a success */
    struct failure failure;
};

/* What this node knows of the ranks of a node, which may be itself. */
struct node_sets {
    struct atomic_rank_set left, dead;    /* have destroyed their handle, or ended without that */
    struct atomic_rank_set saw_failure;   /* have set their failure word, or died; on GPUs */
    struct atomic_rank_set ended_unvoted; /* are proven gone without a vote in a shrink */
};

/* A rank's part in a step of an exchange. Steps alternate between the two buffers: a rank refills
   one only after all have begun the step in between, and so have finished reading it. */
struct oob_slot {
    _Alignas(64) _Atomic uint64_t step; /* stored last */
    unsigned char data[2][OOB_SLOT_BYTES];
};

struct peers {
    struct handler handler;
    const struct layout *layout;
    struct job *job;
    size_t (*extra_bytes)(const struct layout *);   /* set before peers_attach */
    unsigned char process_of[TUTTI_MAX_NODE_RANKS]; /* each local rank's index in the job */
    _Atomic uint64_t exchanges[OOB_CHANNELS];       /* the last that this rank has finished */
    /* The shared memory. */
    struct node_state *state;
    size_t bytes;
    struct node_sets *sets; /* by node */
    struct oob_slot *slots; /* by channel, and then by local rank */
    void *extra;            /* for higher layers */
    /* Only with links, and under the context's lock. */
    struct contact *contacts; /* by rank */
    struct node_info *nodes;
    struct link *links;
    struct received_frame *messages;
    bool repairs_links, has_voted;
};

/* Makes zeroed peers those of a child, whose ranks are these of the parent. peers_close follows. */
tutti_status peers_inherit(struct peers *child, const struct peers *parent,
                           const struct layout *layout, const int *ranks);
/* Opens the process's port, for `own`, and makes room for all contacts. */
tutti_status peers_listen(struct peers *peers, const struct layout *layout, struct contact *own);
/* Undoes that. There must be no links. */
void peers_unlisten(struct peers *peers);
/* Maps the shared memory, and first creates it if *descriptor is -1. */
tutti_status peers_attach(struct peers *peers, const struct layout *layout, const struct job_id *id,
                          int *descriptor);
/* Zeroed peers are fine. */
void peers_close(struct peers *peers);

static inline size_t failure_bytes(const struct layout *layout) {
    return sizeof(struct failure) + ((size_t)layout->size + 63) / 64 * sizeof(uint64_t);
}

static inline tutti_status peers_status(const struct peers *peers) {
    return (tutti_status)atomic_load(&peers->state->status);
}

/* Once there is a failure. */
static inline bool peers_blame(const struct peers *peers, int rank) {
    return ((const uint64_t *)(peers->state + 1))[rank / 64] >> rank % 64 & 1;
}

/* What a rank of another node sent before it left may still be on its way. */
static inline bool peers_has_left(const struct peers *peers, int rank) {
    const struct node_sets *sets = &peers->sets[peers->layout->node_of[rank]];
    return atomic_rank_set_has(&sets->left, peers->layout->local_rank_of[rank]);
}

static inline struct rank_set peers_left(const struct peers *peers, int node) {
    return atomic_rank_set_load(&peers->sets[node].left);
}

static inline bool peers_node_has_left(const struct peers *peers, int node) {
    return rank_set_equal(peers_left(peers, node), layout_all(peers->layout, node));
}

/* The node's other ranks that have died. One that has left is not among them. */
struct rank_set peers_dead(const struct peers *peers);
/* As process_send_descriptor, to a rank of this node. */
tutti_status peers_send_descriptor(const struct peers *peers, int rank, uint64_t subject,
                                   int descriptor, struct deadline deadline);

/* Fails the communicator on all nodes, unless it has failed. */
void peers_fail(struct peers *peers, struct error error, struct blame blame);
/* The same on this node, for a failure as it came from another. */
void peers_adopt_failure(struct peers *peers, const struct failure *failure);
/* Wakes the node's control threads, and those who sleep below. */
void peers_announce(const struct peers *peers);
/* Sleeps for `span` at most, unless the count of wake-ups is no longer `wakeups`. */
void peers_sleep(const struct peers *peers, uint32_t wakeups, int64_t span);
void peers_wake_sleepers(const struct peers *peers);

#endif
