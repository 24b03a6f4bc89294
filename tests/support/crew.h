/* The rank processes as their parent sees them. A world of N ranks uses the first N. */
#ifndef SUPPORT_CREW_H
#define SUPPORT_CREW_H

#include "support/worker.h"

/* Call it before cmocka installs its signal handlers. */
void crew_init(void);

/* Runs one trial, starting the processes that are missing, and prints why it did not pass. After
   a failure, a death or the deadline no process is left. */
enum outcome crew_run(const struct order *order, int deadline_s);

/* Lets the processes exit. False if one of them did so with an error, or not at all. */
bool crew_dismiss(void);

#endif
