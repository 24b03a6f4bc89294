/* Asks the driver about a stream's green context. */
#include "device/cuda/green.h"

#include "base/error.h"

tutti_status green_multiprocessors(CUstream stream, unsigned *count) {
    *count = 0;
#if CUDA_VERSION >= 12050
    CUgreenCtx context = NULL;
    CUdevResource resource = {0};
    tutti_status status =
        cu.has_green_contexts ? CU(StreamGetGreenCtx, stream, &context) : TUTTI_OK;
    if (status == TUTTI_OK && context)
        status = CU(GreenCtxGetDevResource, context, &resource, CU_DEV_RESOURCE_TYPE_SM);
    *count = resource.sm.smCount;
    return status;
#else
    return TUTTI_OK;
#endif
}
