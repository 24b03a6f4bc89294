/* Stream capture, and what it forbids. */
#include <stdlib.h>

#include "call.h"
#include "later_versions.h"
#include "report.h"
#include "stream.h"

struct capture {
    cuuint64_t id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated, has_memory_nodes;
    struct stream *origin;
    struct node_list list;
    LIST_ENTRY(capture) link;
};

static LIST_HEAD(, capture) captures;
static LIST_HEAD(, stream) capturing_streams;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/* Like REQUIRE, but a failure also invalidates the capture. */
#define REQUIRE_OR_INVALIDATE(capture, condition, error)                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            (capture)->invalidated = true;                                                         \
        REQUIRE(condition, error);                                                                 \
    } while (0)

/* While a capture is under way, its id is its graph's handle, and these are its nodes'. */
enum { FIRST_RECORD_NODE = 1 << 30 };

static CUgraphNode node_handle(int index) {
    return (CUgraphNode)((uintptr_t)index + 1);
}

static int node_index(CUgraphNode handle) {
    return (int)((uintptr_t)handle - 1);
}

static struct capture *find_capture(cuuint64_t id) {
    struct capture *capture = LIST_FIRST(&captures);
    while (capture && capture->id != id)
        capture = LIST_NEXT(capture, link);
    return capture;
}

static struct capture *capture_in_context(const struct context *context, bool blocking_only) {
    const struct stream *stream;
    LIST_FOREACH(stream, &capturing_streams, capture_link) {
        if (stream->object.context == context &&
            (!blocking_only || stream->order == LEGACY_BLOCKING))
            return stream->capture;
    }
    return NULL;
}

/* The capture that a use of the legacy stream would depend on. */
static struct capture *implicit_capture(const struct stream *stream) {
    return stream->order == LEGACY_ITSELF ? capture_in_context(stream->object.context, true) : NULL;
}

static bool forbids_unsafe_calls(const struct capture *capture) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe_call(void) {
    struct capture *capture;
    LIST_FOREACH(capture, &captures, link) {
        REQUIRE_OR_INVALIDATE(capture, !forbids_unsafe_calls(capture), STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult capture_check_context_wait(const struct context *context) {
    struct capture *capture = capture_in_context(context, false);
    REQUIRE_OR_INVALIDATE(capture, !capture, STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult capture_check_stream(const struct stream *stream) {
    struct capture *implicit = implicit_capture(stream);
    REQUIRE_OR_INVALIDATE(implicit, !implicit, STREAM_CAPTURE_IMPLICIT);
    REQUIRE(!stream->capture || !stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}

CUresult capture_forbid(const struct stream *stream) {
    REQUIRE_OR_INVALIDATE(stream->capture, !stream->capture, STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult capture_forbid_mark(const struct mark *mark) {
    struct capture *capture = find_capture(mark->capture_id);
    REQUIRE_OR_INVALIDATE(capture, !capture, CAPTURED_EVENT);
    REQUIRE(mark->capture_id == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

void capture_add(struct stream *stream, const struct work *work, int other_node) {
    struct node_list *list = &stream->capture->list;
    list->nodes = reallocate(list->nodes, (size_t)(list->count + 1) * sizeof *list->nodes);
    list->nodes[list->count] =
        (struct node){work_clone(work), {stream->last_node, other_node}, NULL};
    stream->last_node = list->count++;
}

void capture_note_memory(struct stream *stream) {
    stream->capture->has_memory_nodes = true;
}

struct mark capture_mark(const struct stream *stream) {
    return (struct mark){NULL, stream->capture ? stream->capture->id : 0, stream->last_node};
}

static void enter_capture(struct stream *stream, struct capture *capture) {
    stream->capture = capture;
    stream->last_node = NO_NODE;
    LIST_INSERT_HEAD(&capturing_streams, stream, capture_link);
}

void capture_forget(struct stream *stream) {
    if (stream == stream->capture->origin)
        fatal("a stream was destroyed in the middle of a capture");
    LIST_REMOVE(stream, capture_link);
}

CUresult capture_wait(struct stream *stream, const struct mark *mark) {
    if (mark->capture_id == 0) {
        REQUIRE_OR_INVALIDATE(stream->capture, !mark->op, STREAM_CAPTURE_ISOLATION);
        return CUDA_SUCCESS;
    }
    struct capture *capture = find_capture(mark->capture_id);
    REQUIRE(capture, INVALID_VALUE);
    REQUIRE_OR_INVALIDATE(capture, stream->order != LEGACY_ITSELF, STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture)
        enter_capture(stream, capture);
    if (stream->capture != capture)
        capture->invalidated = true;
    REQUIRE_OR_INVALIDATE(stream->capture, stream->capture == capture, STREAM_CAPTURE_MERGE);
    capture_add(stream, &(struct work){.context = stream->object.context}, mark->node);
    return CUDA_SUCCESS;
}

CUresult capture_wait_external(struct stream *stream, CUevent event) {
    REQUIRE(stream->capture, ILLEGAL_STATE);
    capture_add(stream, &(struct work){.context = stream->object.context}, NO_NODE);
    stream->capture->list.nodes[stream->last_node].awaited = event;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    static cuuint64_t last_id;
    DRIVER_CALL(NO_RULES);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(stream->order != LEGACY_ITSELF, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    struct capture *capture = allocate(sizeof *capture);
    *capture =
        (struct capture){.id = ++last_id, .mode = mode, .thread = pthread_self(), .origin = stream};
    LIST_INSERT_HEAD(&captures, capture, link);
    enter_capture(stream, capture);
    return CUDA_SUCCESS;
}

/* Whether all work leads to the origin's last node. */
static bool is_joined(const struct capture *capture) {
    bool *leads_there = allocate((size_t)capture->list.count * sizeof *leads_there);
    bool joined = true;
    for (int i = capture->list.count - 1; i >= 0; i--) {
        const struct node *node = &capture->list.nodes[i];
        leads_there[i] |= i == capture->origin->last_node;
        joined &= leads_there[i] || node->work.kind == WORK_NOTHING;
        for (int edge = 0; edge < 2; edge++)
            if (node->after[edge] != NO_NODE)
                leads_there[node->after[edge]] |= leads_there[i];
    }
    free(leads_there);
    return joined;
}

static CUresult check_complete(const struct capture *capture) {
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(capture->thread, pthread_self()),
            STREAM_CAPTURE_WRONG_THREAD);
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    REQUIRE(is_joined(capture), STREAM_CAPTURE_UNJOINED);
    return CUDA_SUCCESS;
}

static void destroy_capture(struct capture *capture) {
    for (struct stream *stream = LIST_FIRST(&capturing_streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, capture_link);
        if (stream->capture == capture) {
            stream->capture = NULL;
            LIST_REMOVE(stream, capture_link);
        }
    }
    LIST_REMOVE(capture, link);
    free(capture);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    DRIVER_CALL(RELEASES);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    struct capture *capture = stream->capture;
    REQUIRE(graph, INVALID_VALUE);
    REQUIRE(capture, ILLEGAL_STATE);
    REQUIRE_OR_INVALIDATE(capture, stream == capture->origin, STREAM_CAPTURE_UNMATCHED);
    CUresult result = call.injected ? call.injected : check_complete(capture);
    *graph = result == CUDA_SUCCESS ? graph_create(capture->list) : NULL;
    if (!*graph)
        node_list_free(capture->list);
    destroy_capture(capture);
    return result;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes,
                                   const struct CUgraphEdgeData_st **edges, size_t *count) {
    DRIVER_CALL(NO_RULES);
    if (edges)
        fatal("the data of edges is not simulated");
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    REQUIRE(status, INVALID_VALUE);
    REQUIRE(!implicit_capture(stream), STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id && stream->capture)
        *id = stream->capture->id;
    if (graph && nodes && count && stream->capture) {
        *graph = (CUgraph)(uintptr_t)stream->capture->id;
        stream->dependency = node_handle(stream->last_node);
        *nodes = &stream->dependency;
        *count = stream->last_node != NO_NODE;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                   size_t count, CUevent event) {
    DRIVER_CALL(NO_RULES);
    struct capture *capture = find_capture((uintptr_t)graph);
    REQUIRE(node && capture && object_find(event, OBJECT_EVENT), INVALID_VALUE);
    struct node_list *list = &capture->list;
    if (after || count > 0 || list->record_count == MOST_RECORD_NODES)
        fatal("only a few record nodes are simulated, and they start without dependencies");
    list->records[list->record_count] = (struct record_node){.event = event};
    *node = node_handle(FIRST_RECORD_NODE + list->record_count++);
    return CUDA_SUCCESS;
}

/* Gives the edge's place in *record, or the count of its edges if there is no such edge. */
static CUresult find_edge(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                          size_t count, struct record_node **record, int *place) {
    struct capture *capture = find_capture((uintptr_t)graph);
    REQUIRE(capture && from && to, INVALID_VALUE);
    if (count != 1 || node_index(*to) < FIRST_RECORD_NODE)
        fatal("only single edges to record nodes are simulated");
    *record = &capture->list.records[node_index(*to) - FIRST_RECORD_NODE];
    for (*place = 0; *place < (*record)->edges && (*record)->after[*place] != node_index(*from);)
        ++*place;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count) {
    DRIVER_CALL(NO_RULES);
    struct record_node *record;
    int place;
    TRY(find_edge(graph, from, to, count, &record, &place));
    REQUIRE(place == record->edges && place < MOST_RECORD_EDGES, INVALID_VALUE);
    record->after[record->edges++] = node_index(*from);
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   size_t count) {
    DRIVER_CALL(NO_RULES);
    struct record_node *record;
    int place;
    TRY(find_edge(graph, from, to, count, &record, &place));
    REQUIRE(place < record->edges, INVALID_VALUE);
    REQUIRE(!find_capture((uintptr_t)graph)->has_memory_nodes, NOT_SUPPORTED);
    record->after[place] = record->after[--record->edges];
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, size_t *count) {
    return cuStreamGetCaptureInfo_v3(handle, status, id, graph, nodes, NULL, count);
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo_v2(handle, status, NULL, NULL, NULL, NULL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    DRIVER_CALL(NO_RULES);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
