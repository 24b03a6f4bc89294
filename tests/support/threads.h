/* Ranks that are threads of one process. */
#ifndef SUPPORT_THREADS_H
#define SUPPORT_THREADS_H

#include "support/rank.h"

/* Runs `body` on `count` threads, each a rank with its own GPU, modulo the visible ones, and its
   own stream, but no communicator. They share process->data. */
void threads_run(struct rank *process, int count, void (*body)(struct rank *rank));

#endif
