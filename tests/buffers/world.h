/* A communicator as a program that uses buffers sees it: a handle, and the ranks that it drives. So
   one scenario runs with a process for each rank, and with all ranks in one process. */
#ifndef BUFFERS_WORLD_H
#define BUFFERS_WORLD_H

#include "support/test.h"

struct world {
    struct rank *process;
    tutti_comm *comm;
    int size;
    int first, count;                  /* the ranks that the handle drives */
    int devices[TUTTI_MAX_NODE_RANKS]; /* of a local communicator */
    uint32_t round;                    /* the last that had values */
};

#define FOR_OWN_RANKS(rank, world)                                                                 \
    for (int rank = (world)->first; rank < (world)->first + (world)->count; rank++)

struct scenario {
    void (*body)(struct world *world);
    int local_ranks; /* 0: a process for each rank */
    int most_gpus;   /* that a local communicator spreads over; 0: all */
};

/* The body of a test whose data is a scenario. */
void world_run(struct rank *process);

#define PROCESSES(name, body, ranks, flags, ...)                                                   \
    {                                                                                              \
        name ", in processes", world_run, ranks, flags,                                            \
            .data = &(const struct scenario){body, 0, 0}, __VA_ARGS__                              \
    }
#define LOCAL(name, body, ranks, gpus, flags, ...)                                                 \
    {                                                                                              \
        name, world_run, 1, (flags) | NO_COMM,                                                     \
            .data = &(const struct scenario){body, ranks, gpus}, __VA_ARGS__                       \
    }
#define BOTH_WAYS(name, body, flags, ...)                                                          \
    PROCESSES(name, body, 3, flags, __VA_ARGS__),                                                  \
        LOCAL(name ", 3 in one process", body, 3, 0, flags, __VA_ARGS__)

/* These tests cause fatal errors on purpose. */
#define QUIET "TUTTI_LOG=off"

/* Collective: the same ranks, with another communicator. world_leave destroys one. */
struct world world_duplicate(struct world *world);
void world_leave(struct world *world);

static inline bool world_is_local(const struct world *world) {
    return tutti_comm_rank(world->comm) < 0;
}

/* The device of one of the handle's ranks, which the caller closes. */
tutti_device *world_open_device(const struct world *world, int rank);

/* A new stream for each of the handle's ranks. */
void world_create_streams(const struct world *world, tutti_stream *streams);
void world_destroy_streams(const struct world *world, const tutti_stream *streams);

#endif
