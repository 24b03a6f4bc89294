/* Fibers: several blocking tasks on one thread, none of which can hold up the others.

   The tasks run one after the other on the thread's own stack, at no cost, for as long as none has
   to wait long. When one does, the next gets a stack of its own, and the two then take turns in
   their waits. So every loop that waits for a peer calls fiber_yield, with no lock held. */
#ifndef BASE_FIBER_H
#define BASE_FIBER_H

#include <stdbool.h>
#include <stdint.h>

/* Calls `task` `count` times, and returns when all of those have. */
void fibers_run(void (*task)(void *context), void *context, int count);

/* Lets the other tasks run, in a wait that has seen no progress since `idle_since` (of clock_now).
   The wait would now sleep for `longest`. This gives how long it may, which can be 0. Outside
   fibers_run it only gives `longest` back. */
int64_t fiber_yield(int64_t idle_since, int64_t longest);

/* For state of the thread that the current task has changed, such as its CUDA context: `hook` is
   called before other tasks run, and again when this one resumes. NULL removes it. */
void fiber_set_hook(void (*hook)(void *context, bool resumes), void *context);

#endif
