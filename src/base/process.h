/* Tells processes apart, and looks at them. */
#ifndef BASE_PROCESS_H
#define BASE_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* The same in all of a process's threads, and in no other process. Its id may not be: each
   container counts its own. */
uint64_t process_token(void);

struct process_facts {
    int parent;
    bool is_stopped;
};

/* Zeroes if there is no such process. */
struct process_facts process_facts_of(int pid);

#endif
