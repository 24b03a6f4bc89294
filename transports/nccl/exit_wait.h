/* Threads that are still ending NCCL communicators after tutti_comm_destroy has returned. They
   would crash if the process tore NCCL and CUDA down under them, so its exit waits. */
#ifndef NCCL_EXIT_WAIT_H
#define NCCL_EXIT_WAIT_H

#include <stdint.h>

/* The exit will wait up to `longest` nanoseconds for one more thread. */
void exit_wait_add(int64_t longest);
void exit_wait_remove(void);

#endif
