/* The faults and counts of the double of NCCL, which belong to a process. */
#ifndef SUPPORT_NCCL_DOUBLE_H
#define SUPPORT_NCCL_DOUBLE_H

#include <dlfcn.h>

#include "sim/nccl/control.h"
#include "support/check.h"
#include "support/clock.h"

/* Loads the double, if the library has not. */
static inline struct nccl_control *nccl_double(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    struct nccl_control *found = library ? dlsym(library, "nccl_control") : NULL;
    CHECK_THAT(found, "libnccl.so.2 is not the double");
    return found;
}

/* Waits until all its communicators have ended, and checks that `count` has some of them. */
static inline void nccl_double_await(const atomic_int *count) {
    while (nccl_double()->aborted + nccl_double()->destroyed < nccl_double()->made)
        clock_sleep_ms(1);
    CHECK(*count > 0);
}

#endif
