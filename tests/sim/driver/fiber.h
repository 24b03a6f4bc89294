/* Fibers for the engine's thread. Stacks are pooled, so a short-lived fiber costs no new page. */
#ifndef SIM_FIBER_H
#define SIM_FIBER_H

#include <stdint.h>

struct fiber {
    void *stack_top, *stack_pointer;
};

/* The first switch to the fiber calls `body`, which must not return. */
void fiber_create(struct fiber *fiber, void (*body)(void));
void fiber_destroy(struct fiber *fiber);

/* The stacks have no guard pages, so this looks at how deep a suspended fiber is. */
void fiber_check_stack(const struct fiber *fiber);

static inline void fiber_prefetch(const struct fiber *fiber) {
    for (uintptr_t offset = 0; fiber->stack_top && offset < 512; offset += 64)
        __builtin_prefetch((void *)((uintptr_t)fiber->stack_pointer + offset), 1);
}

/* Suspends the caller into `*save`, and resumes what was suspended as `resume`. */
void fiber_switch(void **save, void *resume);

#endif
