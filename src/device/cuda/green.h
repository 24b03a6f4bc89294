/* Green contexts: parts of a GPU's multiprocessors, which share its primary context's memory and
   kernels. A build with a toolkit before 12.5 knows of none. */
#ifndef DEVICE_CUDA_GREEN_H
#define DEVICE_CUDA_GREEN_H

#include "device/cuda/driver.h"

/* Those of the stream's green context, or 0 if it has none. */
tutti_status green_multiprocessors(CUstream stream, unsigned *count);

#endif
