/* The copy limit as the peer: every rank's bytes read once and written once, and nothing else. */
#include <stdio.h>
#include <string.h>

#include "backend.h"
#include "buffers.h"
#include "clients/common/job.h"
#include "options.h"
#include "rank_info.h"

/* The first of the ranks on a GPU copies for them all in one piece, between areas of its own. */
static _Thread_local struct {
    size_t ranks;
    struct areas areas;
} pool;

static bool shares_my_gpu(int rank) {
    return device.is_gpu &&
           strcmp(rank_infos[rank].host, rank_infos[job_world()->rank].host) == 0 &&
           strcmp(rank_infos[rank].device.bus_id, device.identity.bus_id) == 0;
}

static size_t ranks_to_copy_for(void) {
    size_t ranks = 1;
    for (int rank = 0; rank < job_world()->size; rank++) {
        if (rank < job_world()->rank && shares_my_gpu(rank))
            return 0;
        ranks += rank > job_world()->rank && shares_my_gpu(rank);
    }
    return ranks;
}

static void issue(void *comm, const struct call *call) {
    size_t offset = (size_t)(call->recv - pool.areas.recv) * pool.ranks;
    if (pool.ranks > 0 && call->count > 0)
        device.copy(pool.areas.recv + offset, pool.areas.send + offset,
                    call_bytes(call) * pool.ranks);
}

static void adapt(struct call *call) {
    call->unchecked = true;
    call->recv = pool.areas.recv + call->recv_offset * types[call->type].bytes;
}

static const char *lacks(const struct call *call) {
    return call->collective == BARRIER ? "bytes to copy" : NULL;
}

static int create_scaled_sum(void *comm, void *scalar, tutti_type type) {
    return 0;
}

static void destroy_scaled_sum(void *comm, int handle) {}

static void close_pool(void *comm) {
    buffers_release(pool.areas);
}

struct backend backend_open_copy(void) {
    pool.ranks = ranks_to_copy_for();
    pool.areas = buffers_allocate(buffers_area_bytes() * (pool.ranks > 0 ? pool.ranks : 1));
    struct backend backend = {.name = "copy",
                              .only_copies = true,
                              .areas = pool.areas,
                              .issue = issue,
                              .adapt = adapt,
                              .lacks = lacks,
                              .create_scaled_sum = create_scaled_sum,
                              .destroy_scaled_sum = destroy_scaled_sum,
                              .close = close_pool};
    snprintf(backend.version, sizeof backend.version, "%s",
             device.is_gpu ? "one copy on each GPU, of all its ranks' bytes"
                           : "memcpy on all ranks at once");
    return backend;
}
