/* The proxy: makes a transport of host memory look like one of GPU memory.

   A batch of messages becomes a kernel, which keeps its stream waiting. Once that has started, the
   proxy's thread moves the messages with a progress engine, and has the kernel copy each piece to
   or from a pinned slot. So all of a batch's queues advance together, which copies queued in a
   fixed order could not do. The thread makes no CUDA call, since a caller that waits for the GPU
   may hold the driver's lock.

   After a failure the thread drops all messages and the kernels end. The check that follows them
   holds the stream, as on any GPU transport. */
#ifndef CORE_NET_PROXY_H
#define CORE_NET_PROXY_H

#include "core/net/label.h"

struct net;
struct proxy;

/* Local. The net's port and check are ready. proxy_close follows if *opened was set. */
tutti_status proxy_open(struct net *net, struct proxy **opened);
/* Ends the thread, which may use the monitor. No kernel is left. It may be repeated. */
void proxy_stop(struct proxy *proxy);
void proxy_close(struct proxy *proxy);

tutti_status proxy_add(struct proxy *proxy, const struct message *message);
/* Queues the messages that have been added, if there are any. */
tutti_status proxy_submit(struct proxy *proxy, tutti_stream stream);

/* For the progress engine, on the proxy's thread. Between host memory and a message's. */
tutti_status proxy_copy(struct proxy *proxy, char *host, char *message, size_t bytes, bool to_host);

#endif
