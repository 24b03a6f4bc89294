/* A running kernel. Everything here belongs to the engine's thread. */
#ifndef SIM_GRID_H
#define SIM_GRID_H

#include "work.h"

struct grid *grid_create(const struct work *work);

/* Gives each resident block a time slice. Frees the grid when it returns PROGRESS_DONE. */
enum progress grid_step(struct grid *grid);

/* Whether the calling thread is in a kernel. */
bool grid_is_running(void);

/* Ends the process, naming the running GPU thread and what it did. */
_Noreturn void grid_fault(const char *action, const void *address);

#endif
