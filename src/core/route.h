/* A communicator's open transports, and the choice between them.

   Direct routes reach the ranks of one node. Where they are not enough, one net route takes every
   call, and uses them for the parts that stay within a node. */
#ifndef CORE_ROUTE_H
#define CORE_ROUTE_H

#include "control/oob/oob.h"
#include "core/plugins.h"
#include "core/transport.h"

struct route {
    const struct transport *transport;
    void *state;
    bool is_fallback; /* it was not asked for, and takes only what the others decline */
};

struct routes {
    int count;
    struct route open[MAX_TRANSPORTS];
    struct net *net;
    struct device *device;
    struct local *local; /* for side streams, and for composed calls */
    struct composer composer;
    uint8_t *peers_used; /* for each rank, if the net route has a GPU transport */
    struct progress_hook progress_hook;
    struct plugin *attached;
    char *report; /* a line on each transport */
};

/* route_open.c */

/* Loads the plug-ins, and refuses a list of transports that names an unknown one. */
tutti_status routes_check_names(const struct routes *routes, const char *list);

/* Collective over all ranks. routes_close follows, but leaves `attached`. */
tutti_status routes_open(tutti_comm *comm);
/* Once no call is left, and before the monitor closes. */
void routes_stop(const struct routes *routes);
void routes_close(struct routes *routes);

/* route.c */

tutti_status routes_submit(const struct routes *routes, const struct call *calls, size_t count,
                           tutti_stream stream);
/* Calls among the ranks of this node, by local rank. */
tutti_status routes_submit_direct(const struct routes *routes, const struct call *calls,
                                  size_t count, tutti_stream stream);

/* The cheapest direct route, and its estimate. One of them takes every call. */
const struct route *routes_choose(const struct routes *routes, const struct call *call,
                                  struct estimate *least);

/* Whether a submission waits for peers even on a GPU. */
bool routes_block(const struct routes *routes);
/* Whether these calls have the first send to a peer, or the first receive from one. A GPU transport
   may then wait on the host until the peer calls. */
bool routes_may_connect(const struct routes *routes, const struct call *calls, size_t count);
/* Whether they go through the proxy or the copy engines, whose many launches can fill a stream's
   queue. Those also hold up a hardware queue that other streams share. */
bool routes_may_fill_stream(const struct routes *routes, const struct call *calls, size_t count);
/* Whether a submission must run on the caller's thread. */
bool routes_need_caller(const struct routes *routes);

/* A stream that can be joined to `stream`. Only for GPUs. */
tutti_status routes_proxy_stream(const struct routes *routes, tutti_stream stream,
                                 tutti_stream *proxy_stream);

/* Passes any failure of queued work to the monitor. Any thread may call it. */
void routes_poll(const struct routes *routes);
/* Only gives that failure, and so never waits. */
tutti_status routes_peek(const struct routes *routes);

/* Whether mapping the peers' memory is of any use. */
bool routes_reach_memory(const struct routes *routes);
tutti_status routes_map(const struct routes *routes, struct oob *oob, const struct region *region);
void routes_unmap(const struct routes *routes, const struct region *region);

size_t routes_scratch_bytes(const struct routes *routes);
size_t routes_staging_bytes(const struct routes *routes);

/* route_table.c. A line for each transport, and for each collective and range of sizes. */
void routes_describe(const struct routes *routes, struct text *text);
/* Whether that table would name this transport anywhere. */
bool routes_ever_choose(const struct routes *routes, const char *transport);

#endif
