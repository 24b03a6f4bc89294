/* The rank processes as their parent sees them. A test of N ranks uses the first N. */
#ifndef SUPPORT_LAUNCHER_H
#define SUPPORT_LAUNCHER_H

#include "support/worker.h"

/* Call it before cmocka installs its signal handlers. */
void launcher_init(void);

/* Runs one test, starting the processes that are missing, and prints why it did not pass. After
   a failure, a death or the deadline no process is left. */
enum outcome launcher_run(const struct command *command, int deadline_s);

/* Lets the processes exit. False if one of them did so with an error, or not at all. */
bool launcher_stop(void);

/* Makes the file through which new processes share each simulated GPU's resident blocks. Killed
   ranks leave it untidy, so every set of processes has a new one. */
void launcher_start_simulated_node(void);

#endif
