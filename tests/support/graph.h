/* Captures a stream's work in a CUDA graph. */
#ifndef SUPPORT_GRAPH_H
#define SUPPORT_GRAPH_H

#include "support/batch.h"
#include "support/gpu_driver.h"

static inline void begin_capture(CUstream stream) {
    GPU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static inline CUgraphExec end_capture(CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    GPU(cuStreamEndCapture(stream, &graph));
    GPU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    GPU(cuGraphDestroy(graph));
    return executable;
}

static inline CUgraphExec capture(const struct batch *batch, CUstream stream) {
    begin_capture(stream);
    batch_issue_all(batch, stream);
    return end_capture(stream);
}

#endif
