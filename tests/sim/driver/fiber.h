/* Fibers for the engine's thread. Stacks are pooled, so a short-lived fiber costs no new page. */
#ifndef SIM_FIBER_H
#define SIM_FIBER_H

struct fiber {
    void *stack_top, *stack_pointer;
};

/* The first switch to the fiber calls `body`, which must not return. */
void fiber_create(struct fiber *fiber, void (*body)(void));
void fiber_destroy(struct fiber *fiber);

/* Suspends the caller into `*save`, and resumes what was suspended as `resume`. */
void fiber_switch(void **save, void *resume);

#endif
