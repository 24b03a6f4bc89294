/* Opens and closes the backends, and times their start. */
#include "lineup.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "buffers.h"
#include "clock.h"
#include "products.h"
#include "quit.h"
#include "roster.h"
#include "team.h"

static _Thread_local struct lineup lineup;
static _Thread_local struct areas plain;
static _Thread_local size_t plain_bytes;
static _Thread_local bool has_device, has_products;

typedef struct backend opener(int blocks);

/* Communicators are slow to make, so they serve every case that has their number of blocks. */
static _Thread_local struct kept {
    opener *open;
    int blocks;
    struct backend backend;
    struct kept *earlier;
} * kept;

/* Those of all this process's ranks, for a failure to abort. */
static struct lineup *_Atomic lineups[TUTTI_MAX_NODE_RANKS];
static atomic_int lineup_count;

/* All ranks must choose alike, so the default is the GPU only if each has one. */
static bool choose_gpu(void) {
    if (options.memory == HOST_MEMORY)
        return false;
    const char *obstacle = device_probe_cuda();
    bool all_have_one = team_combine(obstacle != NULL, TOTAL) == 0;
    if (!all_have_one && options.memory == CUDA_MEMORY)
        refuse("cannot use a GPU: %s", obstacle ? obstacle : "another rank has none");
    return all_have_one;
}

void lineup_open_device(void) {
    if (has_device)
        return;
    roster_gather(); /* the hosts decide the devices */
    if (choose_gpu())
        device_open_cuda(roster_place_on_host());
    else
        device_open_host();
    roster_gather();
    lineups[lineup_count++] = &lineup;
    has_device = true;
}

static struct backend *add(struct backend backend) {
    backend.areas = backend.areas.send ? backend.areas : plain;
    lineup.backends[lineup.count] = backend;
    return &lineup.backends[lineup.count++];
}

/* Adds a backend, and times it from its creation to the end of its first allreduce. */
static double add_timed(opener *open, int blocks, struct backend *opened) {
    struct call call = {ALL_REDUCE, TUTTI_F32, TUTTI_SUM, .root = -1, .count = 2};
    buffers_place(plain, &call);
    buffers_prepare(&call, 0);

    int64_t start = team_start_together();
    *opened = open(blocks);
    struct backend *backend = add(*opened);
    set_deadline(options.timeout_seconds, backend->name, backend->setting);
    backend->issue(backend->comm, &call);
    backend_wait(backend);
    double seconds = (double)(clock_ns() - start) / NS_PER_SECOND;

    if (buffers_count_wrong(backend, &call, 0))
        fail("the first allreduce of %s is wrong", backend->name);
    lift_deadline();
    return backend->startup_seconds = team_combine(seconds, GREATEST);
}

static void add_communicator(opener *open, int blocks, bool timed) {
    for (const struct kept *one = kept; one; one = one->earlier)
        if (one->open == open && one->blocks == blocks) {
            add(one->backend);
            return;
        }
    struct kept fresh = {open, blocks, .earlier = kept};
    if (timed) {
        double seconds = add_timed(open, blocks, &fresh.backend);
        fresh.backend.startup_seconds = seconds;
    } else {
        fresh.backend = open(blocks);
        add(fresh.backend);
    }
    kept = allocate(1, sizeof *kept);
    *kept = fresh;
}

static void add_tutti(void) {
    size_t gpu_bytes, host_bytes;
    add_communicator(backend_open_tutti, options.blocks, true);
    require_tutti(tutti_comm_memory(lineup.backends[0].comm, &gpu_bytes, &host_bytes));
    lineup.gpu_bytes = (size_t)team_combine((double)gpu_bytes, GREATEST);
    lineup.host_bytes = (size_t)team_combine((double)host_bytes, GREATEST);
}

static void add_nccl(void) {
    const struct number_list *ctas = &options.nccl_ctas;
    backend_load_nccl();
    add_communicator(backend_open_nccl, ctas->count ? ctas->values[0] : 0, true);
    for (int i = 1; i < ctas->count; i++)
        add_communicator(backend_open_nccl, ctas->values[i], false);
}

/* A process that exits while its kernels spin can wedge the MPS server that the others use. */
static void abort_backends(void) {
    for (int place = 0; place < TUTTI_MAX_NODE_RANKS; place++) {
        const struct lineup *rank = lineups[place];
        for (int i = 0; rank && i < rank->count; i++)
            if (rank->backends[i].abort)
                rank->backends[i].abort(rank->backends[i].comm);
    }
}

static void release_plain(void) {
    if (plain.send)
        buffers_release(plain);
    plain = (struct areas){0};
}

static void provide_plain(void) {
    if (plain_bytes != buffers_area_bytes())
        release_plain();
    plain_bytes = buffers_area_bytes();
    if (!plain.send)
        plain = buffers_allocate(plain_bytes);
}

/* MPI alone has no memory of its own to offer. */
static void share_memory(void) {
    if (options.sharing == OWNED && options.peer != PEER_MPI)
        release_plain();
    for (int i = 0; i < lineup.count; i++)
        if (lineup.backends[i].share)
            lineup.backends[i].share(&lineup.backends[i]);
    lineup.is_shared = true;
}

const struct lineup *lineup_begin_case(void) {
    lineup_open_device();
    if (options.kernel_between)
        device.load_kernel();
    provide_plain();
    on_failure(abort_backends);
    add_tutti();
    if (options.peer == PEER_MPI)
        add(backend_open_mpi());
    if (options.peer == PEER_NCCL)
        add_nccl();
    if (options.peer == PEER_COPY)
        add(backend_open_copy());
    if (options.sharing != PLAIN)
        share_memory();
    has_products = options.matmul_side > 0;
    if (has_products)
        products_open();
    return &lineup;
}

void lineup_end_case(void) {
    lift_deadline();
    on_failure(NULL);
    team.barrier();
    for (int i = lineup.count - 1; i >= 0; i--) {
        team.barrier();
        if (lineup.is_shared && lineup.backends[i].unshare)
            lineup.backends[i].unshare(&lineup.backends[i]);
        if (lineup.backends[i].is_limit)
            lineup.backends[i].close(lineup.backends[i].comm);
    }
    if (has_products)
        products_close();
    has_products = false;
    lineup = (struct lineup){0};
}

void lineup_close(void) {
    if (!has_device)
        return;
    lineup_end_case();
    while (kept) {
        struct kept *last = kept;
        team.barrier();
        last->backend.close(last->backend.comm);
        kept = last->earlier;
        free(last);
    }
    release_plain();
    device.close();
}
