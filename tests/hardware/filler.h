/* Kernels that stand for a training step's. */
#ifndef HARDWARE_FILLER_H
#define HARDWARE_FILLER_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Launches twice as many blocks as the GPU holds, and adds their number to *launched. Each runs for
   about a millisecond, and then adds 1 to *finished, which is GPU memory. */
cudaError_t filler_launch(unsigned *launched, unsigned *finished, cudaStream_t stream);

/* Lets the stream's next kernel start at once, and sets the words only a millisecond later. */
cudaError_t late_writer_launch(unsigned *words, unsigned count, unsigned value,
                               cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
