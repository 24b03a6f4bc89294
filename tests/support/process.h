/* Watching another rank's process. */
#ifndef SUPPORT_PROCESS_H
#define SUPPORT_PROCESS_H

#include <stdio.h>
#include <sys/types.h>

#include "support/check.h"
#include "support/clock.h"

static inline void process_await_stop(pid_t pid) {
    char path[32], state = 'R';
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    for (; state != 'T'; clock_sleep_ms(1)) {
        FILE *file = fopen(path, "re");
        CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
        fclose(file);
    }
}

#endif
