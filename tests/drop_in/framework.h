/* Stands for PyTorch's libtorch_cuda.so: it finds its NCCL by a run path. */
#ifndef DROP_IN_FRAMEWORK_H
#define DROP_IN_FRAMEWORK_H

int framework_nccl_version(void);

/* One of two ranks. Rank 0 writes the id to standard output, and rank 1 reads it from standard
   input. Gives an exit status. */
int framework_init_rank(int rank);

#endif
