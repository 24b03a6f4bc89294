/* Out-of-band exchanges among a communicator's ranks: allgather, broadcast, and the vote on top of
   them. They do not wait for queued calls. A step within a node goes through shared memory. Between
   nodes, local rank 0 sends the data up the tree and down again.

   All are collective and have a timeout. Once one has failed, every later one fails with the same
   error. Those named oob_node_ are over this node alone, and count local ranks. */
#ifndef CONTROL_OOB_OOB_H
#define CONTROL_OOB_OOB_H

#include <tutti/bootstrap.h>

#include "control/oob/peers.h"

enum oob_scope { OOB_NODE, OOB_ALL };
enum { OOB_MAX_NOTE_BYTES = 128, OOB_WHAT_SIZE = 176 };

struct oob {
    struct peers *peers;
    const struct layout *layout;
    int size, local_rank, local_size;
    int64_t timeout_ms;
    struct interrupt interrupt;
    const char *what; /* for errors, as in "a split" */
    int error_rank; /* this rank in its own errors; in a split or shrink, its rank in the parent */
    tutti_bootstrap bootstrap; /* does OOB_ALL while there are no links; else has no allgather */
    uint64_t split;            /* the number of the split that it serves, or 0 */

    uint64_t steps, exchanges; /* so far, within the node and between nodes */
    bool is_exchanging, is_bootstrap_broken;
    int64_t failed_at;
    struct error error;
    int late_rank; /* after TUTTI_ERR_TIMEOUT, or NO_RANK */
};

/* For peers that are attached. The caller then sets what else it needs. */
void oob_init(struct oob *oob, struct peers *peers, uint64_t split);
/* After a split's last exchange, so that the next split can use the same memory. */
void oob_end_split(struct oob *oob);

tutti_status oob_allgather(struct oob *oob, enum oob_scope scope, const void *mine, void *all,
                           size_t bytes);
tutti_status oob_broadcast(struct oob *oob, enum oob_scope scope, int root, void *data,
                           size_t bytes);

/* TUTTI_OK if every rank's `mine` is. Otherwise all get the lowest failing rank's status, with its
   last error. With a `what`, which must be the same on all ranks, it fails with TUTTI_ERR_LENGTH if
   that is not. Within a node it also gathers a note of `bytes` from each rank. */
tutti_status oob_agree(struct oob *oob, enum oob_scope scope, tutti_status mine, const char *what,
                       const void *note, void *notes, size_t bytes);

static inline tutti_status oob_vote(struct oob *oob, tutti_status mine) {
    return oob_agree(oob, OOB_ALL, mine, NULL, NULL, NULL, 0);
}

static inline tutti_status oob_node_vote(struct oob *oob, tutti_status mine) {
    return oob_agree(oob, OOB_NODE, mine, NULL, NULL, NULL, 0);
}

static inline tutti_status oob_node_allgather(struct oob *oob, const void *mine, void *all,
                                              size_t bytes) {
    return oob_allgather(oob, OOB_NODE, mine, all, bytes);
}

/* The owner passes *descriptor, and keeps it. Every other rank gets a copy there, to close. */
tutti_status oob_node_share_fd(struct oob *oob, int owner, int *descriptor);

/* Not collective: ends the others' exchanges with `status` and this thread's last error. That fails
   the communicator, unless it only aborts a split, of which oob_abort_splits tells. */
tutti_status oob_abort(struct oob *oob, tutti_status status);
/* This rank takes no part in the splits from `first` to `last`. It has ended all before. */
void oob_abort_splits(struct peers *peers, uint64_t first, uint64_t last);
/* For a wait beside the exchanges, which ends when they would. */
struct deadline oob_deadline(struct oob *oob, int64_t longest);

/* bootstrap.c: how the ranks of a new job find each other, through the caller's allgather or else
   by the id. It gives the id or takes it, and gives the layout. Once `peers` are attached it calls
   `start`, which must call oob_init, and add their handler to the context. The caller closes them.
 */
struct bootstrap {
    int rank, size;
    const tutti_bootstrap *callers;
    struct job_id *id;
    const struct settings *settings;
    struct layout *layout;
    struct peers *peers;
    void (*start)(void *context);
    void *context;
};

tutti_status bootstrap_job(const struct bootstrap *self, struct oob *oob);

#endif
