/* Streams, and their capture into graphs. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include "engine.h"
#include "object.h"

enum { NO_NODE = -1 };

struct node {
    struct work work;
    int after[2];    /* earlier nodes */
    CUevent awaited; /* or NULL; each launch waits for what it marks then */
};

enum { MOST_RECORD_NODES = 32, MOST_RECORD_EDGES = 64 };

/* Each launch records the event. No node follows it. */
struct record_node {
    CUevent event;
    int after[MOST_RECORD_EDGES], edges;
};

struct node_list {
    struct node *nodes;
    int count;
    struct record_node records[MOST_RECORD_NODES];
    int record_count;
};

struct stream {
    struct object object;
    enum legacy_order order;
    unsigned green_sms; /* of its green context, or 0 */
    struct op *last;
    struct capture *capture;
    int last_node;          /* in the capture */
    CUgraphNode dependency; /* its handle, for cuStreamGetCaptureInfo */
    LIST_ENTRY(stream) capture_link;
};

/* Where an event was recorded: in a capture if `capture_id` is not 0, or else after `op`. */
struct mark {
    struct op *op;
    cuuint64_t capture_id;
    int node;
};

/* stream.c */

struct stream *stream_create(enum legacy_order order);
CUresult stream_find(CUstream handle, struct stream **stream);

/* Also checks that the stream can take work, given the captures under way. */
CUresult stream_find_for_work(CUstream handle, struct stream **stream);

/* Queues the work or captures it. It runs in the stream's context. */
void stream_submit(struct stream *stream, struct work *work);

/* Queues an empty operation that also follows `other`, and returns it. */
struct op *stream_join(struct stream *stream, struct op *other);

/* capture.c. A check that fails also invalidates the captures that were disturbed. */

CUresult capture_check_unsafe_call(void);
CUresult capture_check_context_wait(const struct context *context);
CUresult capture_check_stream(const struct stream *stream);

/* For what no capturing stream allows. */
CUresult capture_forbid(const struct stream *stream);

/* For asking after a mark from the host, which no mark in a capture allows. */
CUresult capture_forbid_mark(const struct mark *mark);

/* For a stream that is destroyed. */
void capture_forget(struct stream *stream);

void capture_add(struct stream *stream, const struct work *work, int other_node);
void capture_note_memory(struct stream *stream);
struct mark capture_mark(const struct stream *stream);
CUresult capture_wait(struct stream *stream, const struct mark *mark);

CUresult capture_wait_external(struct stream *stream, CUevent event);

/* event.c */

struct mark *event_mark(CUevent handle);

/* graph.c */

/* Takes over the nodes. */
CUgraph graph_create(struct node_list list);
void node_list_free(struct node_list list);

#endif
