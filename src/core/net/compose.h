/* The steps that calls are composed of, which are the same for every kind of transport.

   Messages are posted in batches. compose_flush starts the batch that has been posted, and waits
   for the one before it, so the local work between two flushes overlaps a batch. On a GPU transport
   all of this is only queued. A failure stays in net->status, and makes the later steps do
   nothing. */
#ifndef CORE_NET_COMPOSE_H
#define CORE_NET_COMPOSE_H

#include "core/net/net.h"

static inline bool compose_is_ok(const struct net *net) {
    return net->status == TUTTI_OK;
}

static inline char *compose_area(const struct net *net, size_t area) {
    return net->local->scratch + area * net->area_bytes;
}

/* Each of a rank's peers in turn, for `index` from 1, so that the ranks spread their traffic. */
static inline int peer_after(int own, int index, int count) {
    return (own + index) % count;
}

/* steps.c */
void compose_post(struct net *net, struct message message);
void compose_flush(struct net *net);
/* Starts what has been posted, and waits for all of it. */
void compose_finish(struct net *net);
/* Until then, a GPU transport's moves may run on a stream of their own. */
void compose_overlap(struct net *net, bool is_hierarchical);
void compose_copy(struct net *net, void *to, const void *from, size_t bytes);
void compose_write(struct net *net, void *to, const void *from, size_t bytes);
/* A scaled sum's scalar, in the low bits. */
void compose_scalar(struct net *net, const struct call *call, uint64_t *to);
void compose_reduce(struct net *net, const struct reduce_args *args);
/* On the host, as reduce_host_partial. */
void compose_reduce_partial(struct net *net, const struct reduce_args *args, const char *partial,
                            bool finishes);
void compose_norm(struct net *net, const struct norm_args *args);
void compose_check(struct net *net, enum check_kernel kernel, const void *args);
/* A call among the ranks of this node, by local rank. */
void compose_local_phase(struct net *net, const struct call *phase);
/* After a failure too, so that the stream ends behind all that has been queued. */
void compose_join(struct net *net, tutti_stream waiter, tutti_stream awaited);

/* batch.c. The first is false if the transport does not take the call whole. */
bool batch_takes(const struct net *net, const struct call *call);
void batch_add_call(struct net *net, const struct call *call, bool fuses_with_next);
void batch_add_move(struct net *net, const struct message *message, bool is_label);
void batch_submit(struct net *net, tutti_stream stream);
/* Work of this many bytes gets more time than the timeout. */
void batch_note_bytes(struct net *net, size_t bytes);
void batch_free(struct batch *batch);

/* fusion.c: the collectives from `first` on that go to the transport as one. They may be none. */
void fusion_find(const struct net *net, const struct call *first, const struct call *end,
                 struct fusion *fusion);

/* exchange.c: the calls in which each byte has one sender and one receiver. */
void exchange_run(struct net *net, const struct call *call);
/* Compares the two ends' labels, and copies. */
tutti_status exchange_with_self(const struct net *net, struct message sent, struct message received,
                                tutti_stream stream);

/* transfers.c. These leave the state of the submission alone, so any thread may be in them. */
/* Copies each send to oneself to its receive, which must be among the calls. */
tutti_status transfers_with_self(const struct net *net, const struct call *calls, size_t count,
                                 tutti_stream stream);
/* Posts the sends and receives among the calls, as PENDING_TRANSFERS. */
tutti_status transfers_post(struct net *net, struct progress *progress, const struct call *calls,
                            size_t count, tutti_stream stream);

/* small.c: any collective that has few bytes, but an alltoallv. Only a polled transport has these.
 */
bool small_takes(const struct net *net, const struct call *call);
void small_run(struct net *net, const struct call *call);
/* Ends once every rank is known to be in this very call. */
void small_barrier(struct net *net, const struct call *call);

/* pipeline.c: the reductions, broadcast and allgather. */
void pipeline_run(struct net *net, const struct call *call);

/* chain.c: the reductions for which plan_of_chain has chunks. */
void chain_run(struct net *net, const struct call *call);

#endif
