/* Issuing a backend's calls, for one rank or for the several that one thread drives. */
#ifndef PERF_LOOP_H
#define PERF_LOOP_H

#include "backend.h"
#include "touch.h"

/* One rank's calls. Each uses the memory after the last one's, up to --maxbytes. */
struct loop {
    const struct backend *backend;
    struct call first; /* at the start of the buffers */
    struct call current;
    int calls; /* in an iteration */
    size_t stride;
    size_t offset;
    struct touch touch;
    int rank;
    struct device device;
    void *graph;
};

struct loop loop_open(const struct backend *backend, struct call call);
void loop_close(const struct loop *loop);

/* Points `current` at the next call's memory. */
const struct call *loop_advance(struct loop *loop);

/* The loops that this thread drives: its own, several with its own first, or none. */
struct loop_set {
    bool is_multi_rank; /* its ranks gave their loops to one thread */
    int count;
    struct loop *loops[TUTTI_MAX_NODE_RANKS];
};

/* All ranks call these two. The second waits for the driving thread, and returns its value. */
void loop_set_open(struct loop_set *set, struct loop *own);
int64_t loop_set_close(const struct loop_set *set, int64_t value);

/* With --touch, each iteration uses the same memory. With that or --queued, it is waited for. */
void loop_set_run(const struct loop_set *set, int iterations);
/* Only the calls. */
void loop_set_issue(const struct loop_set *set, int iterations);
void loop_set_wait(const struct loop_set *set);
void loop_set_check(const struct loop_set *set); /* waits, and fails if a call did */

void loop_set_capture(const struct loop_set *set, int iterations);
void loop_set_launch_graph(const struct loop_set *set);
void loop_set_destroy_graph(const struct loop_set *set);

#endif
