/* The thread that simulates the GPUs, and the operations that it runs. Call with the lock held. */
#ifndef SIM_ENGINE_H
#define SIM_ENGINE_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "work.h"

/* How an operation is ordered against the legacy default stream. */
enum legacy_order { LEGACY_INDEPENDENT, LEGACY_BLOCKING, LEGACY_ITSELF };

/* Submitted work: a node in a graph of dependencies. */
struct op {
    struct work work;
    enum legacy_order order;
    const struct stream *stream; /* only compared; NULL in a graph */
    uint64_t serial, finished_ns;
    int references, unmet;
    bool started, done;
    struct op **successors;
    size_t successor_count;
    TAILQ_ENTRY(op) pending_link, ready_link;
    /* For the engine's thread alone. */
    uint64_t start_ns;
    struct grid *grid;
    atomic_bool host_function_returned;
};

void engine_start(void);

/* Runs the work after two others, either of which may be NULL. The caller gets a reference. */
struct op *engine_submit(const struct work *work, enum legacy_order order, struct op *first,
                         struct op *second);

/* Makes `*holder` refer to `op`, which may be NULL, and drops its former reference. */
void op_assign(struct op **holder, struct op *op);
void op_release(struct op *op);

/* Whether the legacy stream, or one that it follows, has unfinished work. */
bool engine_has_blocking_work(const struct context *context);

/* These release the lock while they wait. */
void engine_wait(struct op *op);
void engine_wait_for_room(const struct stream *stream, long depth);
void engine_wait_for_context(const struct context *context);
void engine_wait_for_running_kernels(const struct context *context);

#endif
