/* Tells processes apart, where their ids may not: each container counts its own. */
#ifndef BASE_PROCESS_H
#define BASE_PROCESS_H

#include <stdint.h>

/* The same in all of a process's threads, and in no other process. */
uint64_t process_token(void);

#endif
