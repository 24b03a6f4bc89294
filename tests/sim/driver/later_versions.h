/* Versions of driver functions that one toolkit's cuda.h declares and another's does not. */
#ifndef SIM_LATER_VERSIONS_H
#define SIM_LATER_VERSIONS_H

#include <cuda.h>

#undef cuEventElapsedTime
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies
#undef cuStreamGetCaptureInfo

struct CUgraphEdgeData_st;

/* NOLINTBEGIN(readability-redundant-declaration) */
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context);
CUresult cuCtxSynchronize_v2(CUcontext context);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end);
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                size_t count);
CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   size_t count);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, size_t *count);
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes,
                                   const struct CUgraphEdgeData_st **edges, size_t *count);
/* NOLINTEND(readability-redundant-declaration) */

#endif
