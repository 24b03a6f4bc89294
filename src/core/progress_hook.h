/* Work of the core's that a transport keeps going while it waits on the host, since the peer that
   it waits for may be waiting for that work. */
#ifndef CORE_PROGRESS_HOOK_H
#define CORE_PROGRESS_HOOK_H

#include <stdbool.h>
#include <stdint.h>

struct progress_hook {
    bool (*run)(void *context); /* NULL while there is none */
    bool (*yield)(void *context, int64_t now);
    void *context;
};

/* Never waits. True if work remains, and then the caller must not sleep for long. */
static inline bool progress_hook_run(const struct progress_hook *progress_hook) {
    return progress_hook->run && progress_hook->run(progress_hook->context);
}

/* The ranks that talk to other nodes poll and yield, and may need this core. So a wait beside them
   yields too, instead of spinning or sleeping. False if it did not. */
static inline bool progress_hook_yield(const struct progress_hook *progress_hook, int64_t now) {
    return progress_hook->run && progress_hook->yield(progress_hook->context, now);
}

#endif
