/* Counts the library's MPI calls, through MPI's profiling interface. */
#ifndef MPI_SPY_H
#define MPI_SPY_H

#include <stdatomic.h>

struct spy {
    atomic_int calls, calls_off_main_thread;
    atomic_int duplicates; /* made and not freed */
    atomic_int longest_message;
    char *_Atomic watched; /* memory of the caller's, which MPI must not be given */
    atomic_size_t watched_bytes;
    atomic_int watched_messages;
    atomic_bool spoils_sends; /* MPI then refuses them */
};

extern struct spy spy;

#endif
