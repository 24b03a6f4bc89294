/* Captured graphs, and their replay. */
#include <stdlib.h>

#include "call.h"
#include "report.h"
#include "stream.h"

struct graph {
    struct object object;
    struct node_list list;
    struct op *last_launch; /* of an executable graph */
};

void node_list_free(struct node_list list) {
    for (int i = 0; i < list.count; i++)
        free(list.nodes[i].work.payload);
    free(list.nodes);
}

static void *create(enum object_kind kind, struct node_list list) {
    struct graph *graph = object_create(sizeof *graph, kind, NULL);
    graph->list = list;
    return graph->object.handle;
}

static CUresult destroy(struct graph *graph) {
    REQUIRE(graph, INVALID_VALUE);
    node_list_free(graph->list);
    op_release(graph->last_launch);
    object_destroy(&graph->object);
    return CUDA_SUCCESS;
}

CUgraph graph_create(struct node_list list) {
    return create(OBJECT_GRAPH, list);
}

CUresult cuGraphDestroy(CUgraph handle) {
    DRIVER_CALL(RELEASES);
    TRY(destroy(object_find(handle, OBJECT_GRAPH)));
    return call.injected;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    DRIVER_CALL(RELEASES);
    TRY(destroy(object_find(handle, OBJECT_GRAPH_EXEC)));
    return call.injected;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle,
                                     unsigned long long flags) {
    DRIVER_CALL(NEEDS_CONTEXT | ALLOCATES);
    const struct graph *graph = object_find(handle, OBJECT_GRAPH);
    REQUIRE(executable && graph, INVALID_VALUE);
    REQUIRE(flags <= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, NOT_SUPPORTED);
    struct node_list list = graph->list;
    list.nodes = allocate((size_t)list.count * sizeof *list.nodes);
    for (int i = 0; i < list.count; i++) {
        list.nodes[i] = graph->list.nodes[i];
        list.nodes[i].work = work_clone(&graph->list.nodes[i].work);
    }
    *executable = create(OBJECT_GRAPH_EXEC, list);
    return CUDA_SUCCESS;
}

static CUresult find_both(CUgraphExec handle, CUstream stream_handle, struct graph **graph,
                          struct stream **stream) {
    *graph = object_find(handle, OBJECT_GRAPH_EXEC);
    REQUIRE(*graph, INVALID_VALUE);
    TRY(stream_find_for_work(stream_handle, stream));
    return capture_forbid(*stream);
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream_handle) {
    DRIVER_CALL(NO_RULES);
    struct graph *graph;
    struct stream *stream;
    TRY(find_both(handle, stream_handle, &graph, &stream));
    op_assign(&graph->last_launch, stream_join(stream, graph->last_launch));
    return CUDA_SUCCESS;
}

static struct op *record_event(const struct record_node *record, struct op *const *ops,
                               struct context *context) {
    struct op *end = NULL;
    op_assign(&end, ops[NO_NODE]);
    for (int i = 0; i < record->edges; i++) {
        struct op *earlier = end;
        end = engine_submit(&(struct work){.context = context}, LEGACY_INDEPENDENT, earlier,
                            ops[record->after[i]]);
        op_release(earlier);
    }
    struct mark *mark = event_mark(record->event);
    op_release(mark->op);
    *mark = (struct mark){.op = end};
    return end;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    DRIVER_CALL(NO_RULES);
    struct graph *graph;
    struct stream *stream;
    TRY(find_both(handle, stream_handle, &graph, &stream));
    /* Shifted by one, so that ops[NO_NODE] is the start of the launch. */
    struct op **ops = (struct op **)allocate((graph->list.count + 1) * sizeof(struct op *)) + 1;
    op_assign(&ops[NO_NODE], stream_join(stream, graph->last_launch));
    for (int i = 0; i < graph->list.count; i++) {
        const struct node *node = &graph->list.nodes[i];
        ops[i] = engine_submit(&node->work, LEGACY_INDEPENDENT, ops[node->after[0]],
                               node->awaited ? event_mark(node->awaited)->op : ops[node->after[1]]);
        stream_join(stream, ops[i]);
    }
    for (int i = 0; i < graph->list.record_count; i++)
        stream_join(stream, record_event(&graph->list.records[i], ops, stream->object.context));
    op_assign(&graph->last_launch, stream->last);
    for (int i = NO_NODE; i < graph->list.count; i++)
        op_release(ops[i]);
    free(ops - 1);
    return CUDA_SUCCESS;
}
