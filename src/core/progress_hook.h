/* Work of the core's that a transport keeps going while it waits on the host, since the peer that
   it waits for may be waiting for that work. */
#ifndef CORE_PROGRESS_HOOK_H
#define CORE_PROGRESS_HOOK_H

#include <stdbool.h>

struct progress_hook {
    bool (*run)(void *context); /* NULL while there is none */
    void *context;
};

/* Never waits. True if work remains, and then the caller must not sleep for long. */
static inline bool progress_hook_run(const struct progress_hook *progress_hook) {
    return progress_hook->run && progress_hook->run(progress_hook->context);
}

#endif
