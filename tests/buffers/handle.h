/* A communicator as a program that uses buffers sees it: a handle, and the ranks that it drives. So
   one scenario runs with a process for each rank, and with all ranks in one process. */
#ifndef BUFFERS_HANDLE_H
#define BUFFERS_HANDLE_H

#include "support/test.h"

struct handle {
    struct rank *process;
    tutti_comm *comm;
    int size;
    int first, count;                  /* the ranks that the handle drives */
    int devices[TUTTI_MAX_NODE_RANKS]; /* of a local communicator */
    uint32_t round;                    /* the last that had values */
};

#define FOR_OWN_RANKS(rank, handle)                                                                \
    for (int rank = (handle)->first; rank < (handle)->first + (handle)->count; rank++)

struct scenario {
    void (*body)(struct handle *handle);
    int local_ranks; /* 0: a process for each rank */
    int most_gpus;   /* that a local communicator spreads over; 0: all */
};

/* The body of a test whose data is a scenario. */
void handle_run(struct rank *process);

#define PROCESSES(name, body, ranks, flags, ...)                                                   \
    {                                                                                              \
        name ", in processes", handle_run, ranks, flags,                                           \
            .data = &(const struct scenario){body, 0, 0}, __VA_ARGS__                              \
    }
#define LOCAL(name, body, ranks, gpus, flags, ...)                                                 \
    {                                                                                              \
        name, handle_run, 1, (flags) | NO_COMM,                                                    \
            .data = &(const struct scenario){body, ranks, gpus}, __VA_ARGS__                       \
    }
#define BOTH_WAYS(name, body, flags, ...)                                                          \
    PROCESSES(name, body, 3, flags, __VA_ARGS__),                                                  \
        LOCAL(name ", 3 in one process", body, 3, 0, flags, __VA_ARGS__)

/* These tests cause fatal errors on purpose. */
#define QUIET "TUTTI_LOG=off"

/* Collective: the same ranks, with another communicator. handle_leave destroys one. */
struct handle handle_duplicate(struct handle *handle);
void handle_leave(struct handle *handle);

static inline bool handle_is_local(const struct handle *handle) {
    return tutti_comm_rank(handle->comm) < 0;
}

/* The device of one of the handle's ranks, which the caller closes. */
tutti_device *handle_open_device(const struct handle *handle, int rank);

/* A new stream for each of the handle's ranks. */
void handle_create_streams(const struct handle *handle, tutti_stream *streams);
void handle_destroy_streams(const struct handle *handle, const tutti_stream *streams);

#endif
