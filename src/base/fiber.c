/* Starts fibers, and switches between them. */
#include "base/fiber.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/clock.h"
#include "base/numbers.h"

/* A shorter wait is only a peer's jitter, and not worth a stack. */
#define START_DELAY (20 * MICROSECOND)
/* A sleeper is woken only by what it waits for itself, so beside others it must poll. */
#define MIN_SLEEP (50 * MICROSECOND)
#define MAX_SLEEP MILLISECOND

/* As a thread's, since a task may call MPI or the CUDA driver. Only what is touched costs
   memory. */
#define MAPPING_BYTES (8 * MIB)
#define GUARD_BYTES (64 * KIB)
enum { SPARE_FIBERS = 4 };

/* The sanitizers must be told of a change of stack. Without them these are NULL. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define SANITIZER_API __attribute__((weak, visibility("default")))
SANITIZER_API void __sanitizer_start_switch_fiber(void **saved, const void *stack, size_t bytes);
SANITIZER_API void __sanitizer_finish_switch_fiber(void *saved, const void **stack, size_t *bytes);
SANITIZER_API void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);
SANITIZER_API void *__tsan_get_current_fiber(void);
SANITIZER_API void *__tsan_create_fiber(unsigned flags);
SANITIZER_API void __tsan_destroy_fiber(void *fiber);
SANITIZER_API void __tsan_switch_to_fiber(void *fiber, unsigned flags);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* But for the thread's own, it lies at the end of a mapping that holds its stack. */
struct fiber {
    struct fiber *next; /* in the ring of those that have a task */
    struct fiber *next_started;
    int64_t idle_since;
    void (*hook)(void *context, bool resumes);
    void *hook_context;
    const void *stack;
    size_t stack_bytes;
    void *tsan_fiber;
    ucontext_t registers;
};

struct scheduler {
    void (*task)(void *context);
    void *context;
    int unstarted; /* tasks */
    struct fiber *current, *previous;
    struct fiber *own, *started; /* the thread's, and a list of the others */
};

static _Thread_local struct scheduler *scheduler;
static struct fiber *_Atomic spares[SPARE_FIBERS];

static void finish_switch(void *saved) {
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(saved, &scheduler->previous->stack,
                                        &scheduler->previous->stack_bytes);
}

/* Not swapcontext, of which AddressSanitizer warns even when it has been told of the switch. */
static void switch_to(struct fiber *to, bool comes_back) {
    struct fiber *from = scheduler->previous = scheduler->current;
    void *saved = NULL;
    scheduler->current = to;
    getcontext(&from->registers);
    if (scheduler->current == from) {
        finish_switch(saved);
        return;
    }
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(comes_back ? &saved : NULL, to->stack, to->stack_bytes);
    if (__tsan_switch_to_fiber)
        __tsan_switch_to_fiber(to->tsan_fiber, 0);
    setcontext(&to->registers);
}

/* Runs tasks until none is left to start, and leaves the ring. The last to do so resumes the
   thread's own fiber. */
static void run_tasks(void) {
    struct fiber *self = scheduler->current, *before = self;
    while (scheduler->unstarted > 0) {
        scheduler->unstarted--;
        scheduler->task(scheduler->context);
    }
    while (before->next != self)
        before = before->next;
    before->next = self->next;
    struct fiber *successor = self->next == self ? scheduler->own : self->next;
    if (successor != self)
        switch_to(successor, self == scheduler->own);
}

static void fiber_main(void) {
    finish_switch(NULL);
    run_tasks();
}

static char *mapping_of(struct fiber *fiber) {
    return (char *)(fiber + 1) - MAPPING_BYTES;
}

static struct fiber *take_fiber(void) {
    for (int i = 0; i < SPARE_FIBERS; i++) {
        struct fiber *spare = atomic_exchange(&spares[i], NULL);
        if (spare)
            return spare;
    }
    char *mapping = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    mprotect(mapping, GUARD_BYTES, PROT_NONE);
    return (struct fiber *)(mapping + MAPPING_BYTES) - 1;
}

static void return_fiber(struct fiber *fiber) {
    /* Its first few functions never returned. */
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region((char *)fiber - GUARD_BYTES, GUARD_BYTES);
    if (__tsan_destroy_fiber)
        __tsan_destroy_fiber(fiber->tsan_fiber);
    for (int i = 0; i < SPARE_FIBERS; i++)
        if (atomic_compare_exchange_strong(&spares[i], &(struct fiber *){NULL}, fiber))
            return;
    munmap(mapping_of(fiber), MAPPING_BYTES);
}

/* Puts it next in the ring. If there is no memory for it, the next yield tries again. */
static void start_fiber(void) {
    struct fiber *volatile fiber = take_fiber();
    if (!fiber)
        return;
    char *stack = mapping_of(fiber) + GUARD_BYTES;
    *fiber = (struct fiber){scheduler->current->next, scheduler->started, .stack = stack,
                            .stack_bytes = (size_t)((char *)fiber - stack)};
    scheduler->current->next = scheduler->started = fiber;
    if (__tsan_create_fiber)
        fiber->tsan_fiber = __tsan_create_fiber(0);
    getcontext(&fiber->registers);
    fiber->registers.uc_stack =
        (stack_t){.ss_sp = (void *)fiber->stack, .ss_size = fiber->stack_bytes};
    makecontext(&fiber->registers, fiber_main, 0);
}

void fibers_run(void (*task)(void *context), void *context, int count) {
    struct fiber own; /* not zeroed: the registers are large beside a small call */
    own.next = &own;
    own.hook = NULL;
    own.tsan_fiber = __tsan_get_current_fiber ? __tsan_get_current_fiber() : NULL;
    struct scheduler state = {task, context, count, .current = &own, .own = &own};
    struct scheduler *outer = scheduler;
    scheduler = &state;
    run_tasks();
    scheduler = outer;
    for (struct fiber *fiber = state.started, *next; fiber; fiber = next) {
        next = fiber->next_started;
        return_fiber(fiber);
    }
}

static bool is_alone(const struct fiber *fiber) {
    return fiber->next == fiber && scheduler->unstarted == 0;
}

/* Only the fiber that made progress last may sleep, since it is the likeliest to make more. */
static int64_t allowed_sleep(const struct fiber *self, int64_t idle) {
    for (const struct fiber *other = self->next; other != self; other = other->next)
        if (other->idle_since > self->idle_since)
            return 0;
    int64_t span = idle / 16;
    return span < MIN_SLEEP ? MIN_SLEEP : span < MAX_SLEEP ? span : MAX_SLEEP;
}

int64_t fiber_yield(int64_t idle_since, int64_t longest) {
    struct fiber *self = scheduler ? scheduler->current : NULL;
    if (!self || is_alone(self))
        return longest;
    int64_t idle = clock_now() - idle_since;
    self->idle_since = idle_since;
    if (scheduler->unstarted > 0 && idle >= START_DELAY)
        start_fiber();
    if (self->next != self) {
        if (self->hook)
            self->hook(self->hook_context, false);
        switch_to(self->next, true);
        if (self->hook)
            self->hook(self->hook_context, true);
    }
    int64_t allowed = is_alone(self) ? longest : allowed_sleep(self, idle);
    return allowed < longest ? allowed : longest;
}

void fiber_set_hook(void (*hook)(void *context, bool resumes), void *context) {
    if (!scheduler)
        return;
    scheduler->current->hook = hook;
    scheduler->current->hook_context = context;
}
