/* Counts the threads that the process's exit waits for. */
#include "exit_wait.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

static atomic_int count;
static _Atomic int64_t longest_wait;
static _Atomic pid_t owner; /* a forked child has none of the threads */

static void await_all(void) {
    for (int64_t start = clock_now();
         owner == getpid() && count > 0 && clock_now() - start < longest_wait;)
        clock_back_off(start);
}

/* The handler is registered this late so that it runs before NCCL's and CUDA's. */
void exit_wait_add(int64_t longest) {
    if (count++ == 0 || longest > longest_wait)
        longest_wait = longest;
    if (atomic_exchange(&owner, getpid()) == 0)
        atexit(await_all);
}

void exit_wait_remove(void) {
    count--;
}
