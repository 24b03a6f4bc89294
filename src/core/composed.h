/* Composed calls: those that are a series of other collectives, their *phases*, with local work
   between them. So they run on every route, in groups and in graphs.

   A recipe is a function that takes the steps below, and has a row in composed.c. Its phases must
   follow from the signature alone, since it also runs dry, to count them. Transports number each
   collective that they run, so the call log has an entry for each phase. All of those carry the
   whole call's hash, so the ranks compare that, and errors name it. On the host a
   recipe may have more phases than its dry run. Those share the last number. */
#ifndef CORE_COMPOSED_H
#define CORE_COMPOSED_H

#include "core/call.h"
#include "device/local.h"

enum { COMPOSER_AREAS = 2, COMPOSER_ALIGNMENT = 64 };

/* What a rank's composed calls share. They run one at a time, as all its collectives do. Scratch
   comes with the first, and then never moves, since graphs hold its address. */
struct composer {
    struct local *local; /* NULL before the first call */
    int rank, ranks;
    size_t area_bytes; /* the same on all ranks, and at least 512 bytes for each */
    bool on_host;
    const struct route *mover; /* that moves the data of routed calls itself, if any */
    struct abort_page *abort_page;
};

/* How a route runs a phase, or queues it on the phase's stream. */
typedef tutti_status phase_runner(void *context, const struct call *phase);

/* A call under way. After a failure the steps do nothing. */
struct composition {
    const struct composer *composer;
    const struct call *call;
    tutti_stream stream;
    phase_runner *run; /* NULL in a dry run */
    void *context;
    uint32_t phases;
    tutti_status status;
};

/* Gives the communicator its composer, unless it has one. */
tutti_status composed_open(tutti_comm *comm);
/* For a call that has been checked. Gives it the communicator's composer, and counts its phases. */
tutti_status composed_prepare(tutti_comm *comm, struct call *call);
/* For the route that meets it among its collectives. */
tutti_status composed_run(const struct call *call, tutti_stream stream, phase_runner *run,
                          void *context);

/* Waits for the communicator's calls, and then copies a few bytes from its GPU. */
tutti_status composed_fetch(tutti_comm *comm, void *to, const void *from, size_t bytes,
                            tutti_stream stream);

static inline bool composed_takes_steps(const struct composition *composition) {
    return composition->run && composition->status == TUTTI_OK;
}

static inline char *composed_area(const struct composition *composition, size_t area) {
    return composition->composer->local->scratch + area * composition->composer->area_bytes;
}

/* The steps. A phase is a call with its signature, lengths and pointers. */
void composed_phase(struct composition *composition, struct call phase);
/* An alltoall or an allgather, with `bytes` in each share. */
void composed_move(struct composition *composition, collective kind, const void *send, void *recv,
                   size_t bytes);
void composed_convert(struct composition *composition, const struct convert_args *args);

/* The recipes. */
void mixed_compose(struct composition *composition);
void routed_compose(struct composition *composition);

/* routed.c. The scratch that follows the areas, and a routed call's places in it. */
size_t routed_table_bytes(int ranks);
void routed_prepare(const struct composer *composer, struct routed_args *call);

#endif
