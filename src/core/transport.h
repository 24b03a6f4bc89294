/* What a direct transport does for the core, and what it gets from it. It reaches the ranks of one
   node. Those that reach further use <tutti/transport.h>. */
#ifndef CORE_TRANSPORT_H
#define CORE_TRANSPORT_H

#include "base/settings.h"
#include "core/composed.h"
#include "core/memory/slab.h"
#include "core/progress_hook.h"
#include "device/abort_page.h"

struct services {
    int rank, size;     /* within the node */
    bool has_transfers; /* false if sends and receives take another route, so that it needs no pipes
                         */
    const struct settings *settings;
    struct device *device;         /* current during every function of the transport */
    struct abort_page *abort_page; /* how its waits end, and report faults */
    struct oob *oob;               /* allgather, vote and descriptors; only during `open` */
    const struct progress_hook *progress_hook;
    const struct peers *peers; /* who lives; only during `submit` */
    void *owner;               /* the state of the transport whose `second_route` this is */
};

struct estimate {
    double microseconds;
    const char *algorithm; /* NULL declines the call */
};

#define ESTIMATE_DECLINED ((struct estimate){0, NULL})

struct transport {
    const char *name;
    /* Host streams may submit to it at once from several threads, for different queues. */
    bool runs_queues_apart;
    bool serves_gpus; /* or else host memory */
    bool declines;    /* some calls, in `cost` */
    bool is_backup;   /* for where no earlier one takes every call */
    /* A few of its calls may fill a stream's queue, so that `submit` waits for the peers. */
    bool fills_streams;
    /* Optional. It goes by this one's name and is opened after it, and may decline. */
    const struct transport *second_route;

    bool reaches_memory; /* it works in the peers' parts of a call's regions */

    /* Collective: every rank gets the same status. TUTTI_ERR_UNSUPPORTED declines, and leaves the
       communicator to other transports. `close` follows if *state was set. */
    tutti_status (*open)(const struct services *services, void **state);
    void (*close)(void *state);

    /* Only for multicast, which must be named or checked first. Its `open` takes nothing from the
       device, and is enough for `cost`. This follows if it is to serve, and is collective too. */
    tutti_status (*activate)(void *state, struct oob *oob);

    /* Optional. `map` is collective, and sees each new owned region. `unmap` is local, and comes
       before the region or the transport goes; it may see a region twice, or one that `map` did
       not. */
    tutti_status (*map)(void *state, struct oob *oob, const struct region *region);
    void (*unmap)(void *state, const struct region *region);

    size_t (*scratch_bytes)(const void *state); /* that this rank holds on the device */
    size_t (*pinned_bytes)(const void *state);  /* optional: the same in host memory, for a GPU */

    /* From the call's signature, `bytes` and `on_buffers` alone, so that all ranks choose alike. An
       alltoallv is asked about with 0 bytes. One transport carries all sends and receives: the
       cheapest for one byte. */
    struct estimate (*cost)(const void *state, const struct call *call);

    /* Runs the calls, or queues them on `stream`. Collectives keep their order; sends and receives
       make progress beside them. A wait that fails says so on the abort page, and not here. Gives
       TUTTI_ERR_ABORTED if it is known already that a call did not finish. Only a transport for
       host memory gets composed calls, and gives them to composed_run. */
    tutti_status (*submit)(void *state, const struct call *calls, size_t count,
                           tutti_stream stream);

    /* Optional, both or neither: queues all the rounds of a routed call, as one collective. The
       first says whether it can, and does so alike on all ranks. */
    bool (*moves_routed)(const void *state);
    tutti_status (*move_routed)(void *state, const struct routed_args *args, uint64_t hash,
                                tutti_stream stream);

    /* For host memory: shows the node's ranks a collective that moves nothing here, so that they
       never take their next calls for it. It waits only if this rank is far ahead. */
    tutti_status (*skip)(void *state, const struct call *call);

    /* For host memory: the sends and receives of requests, on a thread beside those that submit.
       `advance` moves some of one without waiting, and says whether it has finished. */
    bool (*advance)(void *state, const struct call *call, bool *moved);
    /* After `idle` ns in which none moved: spins once, or sleeps until one may or `wake` is called.
       Just before it sleeps it tries `step`, and gives true if that did. */
    bool (*pause)(void *state, int64_t idle, bool (*step)(void *context), void *context);
    void (*wake)(void *state);
};

/* The built-in transports, ending in NULL. */
extern const struct transport *const transport_list[];

enum { MAX_TRANSPORTS = 4 };

#endif
