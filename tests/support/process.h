/* Watching, stopping and killing the ranks' processes. */
#ifndef SUPPORT_PROCESS_H
#define SUPPORT_PROCESS_H

#include <sys/types.h>

#include "support/check.h"
#include "support/clock.h"
#include "support/rank.h"

/* Of a process or a thread, as ps shows it. */
char process_state(pid_t pid);

void process_await_stop(pid_t pid);

/* Collective: the process of that rank. */
pid_t process_of(const struct rank *rank, int index);

/* Skips the test where a rank must not be stopped or killed. */
bool process_may_signal(void);

/* A child that dies with this process. await_child checks that it exits with 0. */
pid_t fork_child(void);
void await_child(pid_t child);

#endif
