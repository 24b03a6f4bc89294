/* A thread that fails the run once its deadline has passed. */
#include "timeout.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "options.h"

enum { DEADLINE_POLL_US = 100000 };

static _Atomic int64_t deadline_ns; /* 0: none */
static const char *_Atomic tested_name, *_Atomic tested_setting;

static void *watch_deadline(void *rank) {
    job.rank = (int)(intptr_t)rank;
    for (;;) {
        usleep(DEADLINE_POLL_US);
        int64_t deadline = deadline_ns;
        if (deadline && clock_ns() > deadline)
            fail("a test of %s%s%s took longer than --timeout allows", tested_name,
                 *tested_setting ? " with " : "", tested_setting);
    }
    return NULL;
}

void timeout_start(const char *name, const char *setting) {
    static atomic_bool watching;
    const int seconds = options.timeout_seconds;
    tested_name = name;
    tested_setting = setting;
    deadline_ns = seconds ? clock_ns() + (int64_t)seconds * NS_PER_SECOND : 0;
    if (!seconds || atomic_exchange(&watching, true))
        return;
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch_deadline, (void *)(intptr_t)job_world()->rank))
        fail("cannot start the thread that --timeout needs");
    pthread_detach(thread);
}

void timeout_stop(void) {
    deadline_ns = 0;
}
