/* What every driver function does first: take the lock, count the call and check common rules. */
#ifndef SIM_CALL_H
#define SIM_CALL_H

#include <pthread.h>
#include <stdbool.h>

#include <cuda.h>

enum call_rule {
    NO_RULES = 0,
    NEEDS_CONTEXT = 1,
    UNSAFE_IN_CAPTURE = 2,
    ALLOCATES = 4, /* an injected failure is "out of memory" */
    RELEASES = 8,  /* does its work despite an injected failure, then returns call.injected */
    BEFORE_INIT = 16,
};

struct call {
    CUresult refusal, injected;
};

/* Guards all of the driver's state, except what belongs to the engine's thread. */
extern pthread_mutex_t driver_lock;

extern enum driver_state { DRIVER_NEW, DRIVER_READY, DRIVER_FORKED } driver_state;

extern _Thread_local bool in_host_function;

/* Holds the lock until the function returns. */
#define DRIVER_CALL(rules)                                                                         \
    struct call call __attribute__((cleanup(call_leave))) = call_enter(__func__, rules);           \
    TRY(call.refusal)

#define TRY(expression)                                                                            \
    do {                                                                                           \
        CUresult failure = (expression);                                                           \
        if (failure != CUDA_SUCCESS)                                                               \
            return failure;                                                                        \
    } while (0)

/* Returns CUDA_ERROR_<error> unless the condition holds. */
#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            call_explain(#error, #condition);                                                      \
            return CUDA_ERROR_##error;                                                             \
        }                                                                                          \
    } while (0)

struct call call_enter(const char *function, unsigned rules);
void call_leave(const struct call *call);
void call_explain(const char *error, const char *condition);

/* The driver function that this thread is in. */
const char *call_name(void);

/* Counts the current call. Returns an error if it is the one that must fail. */
CUresult call_count(unsigned rules);

#endif
