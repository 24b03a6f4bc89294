/* The event nodes that order a queue's replays. */
#include "device/cuda/replay_order.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "device/cuda/device.h"

/* Nothing tells that a capture has ended, so the latest few are kept. */
enum { KEPT_CAPTURES = 8 };

struct captured_queue {
    cuuint64_t id;
    CUevent last_call;  /* within the capture */
    CUgraphNode record; /* of the queue's event; NULL until the first call has been captured */
    CUgraphNode *before_record;
    size_t edges;
};

struct replay_order {
    struct device *device;
    struct watched_event watched;
    struct captured_queue captures[KEPT_CAPTURES]; /* the latest first */
};

/* The caller's stream is capturing, so another passes the earlier work on. */
static tutti_status record_after(CUevent event, CUevent earlier) {
    CUstream stream = NULL;
    tutti_status status;
    TRY(CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    TRY(CU(StreamWaitEvent, stream, earlier, 0));
    TRY(CU(EventRecord, event, stream));
done:
    if (stream)
        cu.StreamDestroy(stream);
    return status;
}

tutti_status replay_order_open(struct device *device, CUevent earlier,
                               struct replay_order **opened) {
    tutti_status status;
    struct replay_order *order = calloc(1, sizeof *order);
    if (!order)
        return error_from_errno("allocate the order of a graph's calls");
    order->device = device;
    TRY(cuda_watched_open(device, &order->watched));
    TRY(earlier ? record_after(order->watched.event, earlier) : TUTTI_OK);
    *opened = order;
    return TUTTI_OK;
done:
    replay_order_close(order);
    return status;
}

void replay_order_close(struct replay_order *order) {
    for (int i = 0; i < KEPT_CAPTURES; i++) {
        if (order->captures[i].last_call)
            cu.EventDestroy(order->captures[i].last_call);
        free(order->captures[i].before_record);
    }
    cuda_watched_close(&order->watched);
    free(order);
}

CUevent replay_order_event(const struct replay_order *order) {
    return order->watched.event;
}

static struct captured_queue *move_to_front(struct replay_order *order, cuuint64_t id) {
    int index = 0;
    while (index < KEPT_CAPTURES - 1 && order->captures[index].id != id)
        index++;
    struct captured_queue found = order->captures[index];
    memmove(order->captures + 1, order->captures, (size_t)index * sizeof found);
    if (found.id != id)
        found = (struct captured_queue){id, found.last_call, .before_record = found.before_record};
    order->captures[0] = found;
    return order->captures;
}

tutti_status replay_order_begin(struct replay_order *order, CUstream stream, cuuint64_t id) {
    struct captured_queue *queue = move_to_front(order, id);
    if (queue->record)
        return CU(StreamWaitEvent, stream, queue->last_call, 0);
    tutti_status status =
        queue->last_call ? TUTTI_OK : cuda_event_create(order->device, &queue->last_call);
    return status == TUTTI_OK
               ? CU(StreamWaitEvent, stream, order->watched.event, CU_EVENT_WAIT_EXTERNAL)
               : status;
}

/* A graph that allocates memory keeps all its edges. That only makes its launch a little slower. */
static tutti_status remove_edges(struct captured_queue *queue, CUgraph graph) {
    for (; queue->edges > 0; queue->edges--) {
        CUresult result = cu.GraphRemoveDependencies(graph, &queue->before_record[queue->edges - 1],
                                                     &queue->record, 1);
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_NOT_SUPPORTED
                       ? TUTTI_OK
                       : driver_error(result, "cuGraphRemoveDependencies");
    }
    return TUTTI_OK;
}

static tutti_status add_edge(struct captured_queue *queue, CUgraph graph, CUgraphNode from) {
    for (size_t i = 0; i < queue->edges; i++)
        if (queue->before_record[i] == from)
            return TUTTI_OK;
    CUgraphNode *nodes = reallocarray(queue->before_record, queue->edges + 1, sizeof(CUgraphNode));
    if (!nodes)
        return error_from_errno("allocate the order of a graph's calls");
    queue->before_record = nodes;
    nodes[queue->edges++] = from;
    return CU(GraphAddDependencies, graph, &from, &queue->record, 1);
}

/* Any call may be the capture's last, so one node moves behind each. A node for each call would add
   microseconds to each. */
tutti_status replay_order_end(struct replay_order *order, CUstream stream) {
    struct captured_queue *queue = order->captures;
    CUstreamCaptureStatus state;
    CUgraph graph;
    const CUgraphNode *ends;
    size_t count;
    tutti_status status;
    TRY(CU(EventRecord, queue->last_call, stream));
    TRY(CU(StreamGetCaptureInfo, stream, &state, NULL, &graph, &ends, &count));
    if (!queue->record)
        TRY(CU(GraphAddEventRecordNode, &queue->record, graph, NULL, 0, order->watched.event));
    TRY(remove_edges(queue, graph));
    for (size_t i = 0; i < count; i++)
        TRY(add_edge(queue, graph, ends[i]));
done:
    return status;
}
