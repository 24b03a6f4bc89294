/* Opens and closes the backends, and times their start. */
#include "setup.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "buffers.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "clients/common/timing.h"
#include "matmul.h"
#include "rank_info.h"
#include "timeout.h"

static _Thread_local struct setup setup;
static _Thread_local struct areas plain;
static _Thread_local size_t plain_bytes;
static _Thread_local bool has_device, has_matmul;

typedef struct backend opener(int blocks);

/* Communicators are slow to make, so they serve every case that has their number of blocks. */
static _Thread_local struct cached {
    opener *open;
    int blocks;
    struct backend backend;
    struct cached *next;
} * cache;

/* Those of all this process's ranks, for a failure to abort. */
static struct setup *_Atomic setups[TUTTI_MAX_NODE_RANKS];
static atomic_int setup_count;

/* All ranks must choose alike, so the default is the GPU only if each has one. */
static bool choose_gpu(void) {
    if (options.memory == HOST_MEMORY)
        return false;
    const char *obstacle = device_probe_cuda();
    bool all_have_one = job_reduce(obstacle != NULL, JOB_SUM) == 0;
    if (!all_have_one && options.memory == CUDA_MEMORY)
        refuse("cannot use a GPU: %s", obstacle ? obstacle : "another rank has none");
    return all_have_one;
}

void setup_open_device(void) {
    if (has_device)
        return;
    rank_info_gather(); /* the hosts decide the devices */
    if (choose_gpu())
        device_open_cuda(rank_info_local_rank());
    else
        device_open_host();
    rank_info_gather();
    setups[setup_count++] = &setup;
    has_device = true;
}

static struct backend *add(struct backend backend) {
    backend.areas = backend.areas.send ? backend.areas : plain;
    setup.backends[setup.count] = backend;
    return &setup.backends[setup.count++];
}

/* Adds a backend, and times it from its creation to the end of its first allreduce. */
static double add_timed(opener *open, int blocks, struct backend *opened) {
    struct call call = {ALL_REDUCE, TUTTI_F32, TUTTI_SUM, .root = -1, .count = 2};
    buffers_place(plain, &call);
    buffers_prepare(&call, 0);

    int64_t start = job_start_together();
    *opened = open(blocks);
    struct backend *backend = add(*opened);
    timeout_start(backend->name, backend->setting);
    backend->issue(backend->comm, &call);
    backend_wait(backend);
    double seconds = (double)(clock_ns() - start) / NS_PER_SECOND;

    if (buffers_count_wrong(backend, &call, 0))
        fail("the first allreduce of %s is wrong", backend->name);
    timeout_stop();
    return backend->startup_seconds = job_reduce(seconds, JOB_MAX);
}

static void add_communicator(opener *open, int blocks, bool timed) {
    for (const struct cached *one = cache; one; one = one->next)
        if (one->open == open && one->blocks == blocks) {
            add(one->backend);
            return;
        }
    struct cached fresh = {open, blocks, .next = cache};
    if (timed) {
        double seconds = add_timed(open, blocks, &fresh.backend);
        fresh.backend.startup_seconds = seconds;
    } else {
        fresh.backend = open(blocks);
        add(fresh.backend);
    }
    cache = allocate(1, sizeof *cache);
    *cache = fresh;
}

static void add_tutti(void) {
    size_t gpu_bytes, host_bytes;
    add_communicator(backend_open_tutti, options.blocks, true);
    require_tutti(tutti_comm_memory(setup.backends[0].comm, &gpu_bytes, &host_bytes));
    setup.gpu_bytes = (size_t)job_reduce((double)gpu_bytes, JOB_MAX);
    setup.host_bytes = (size_t)job_reduce((double)host_bytes, JOB_MAX);
}

static void add_mpi(void) {
    add(backend_open_mpi(false));
    if (*setup.backends[1].setting)
        add(backend_open_mpi(true));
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
    for (int index = 0; index < TUTTI_MAX_NODE_RANKS; index++) {
        const struct setup *rank = setups[index];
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
    for (int i = 0; i < setup.count; i++)
        if (setup.backends[i].share)
            setup.backends[i].share(&setup.backends[i]);
    setup.is_shared = true;
}

const struct setup *setup_begin_case(void) {
    setup_open_device();
    if (options.kernel_between)
        device.load_kernel();
    if (options.queued)
        device_host_open_stream();
    provide_plain();
    on_failure(abort_backends);
    add_tutti();
    if (options.peer == PEER_MPI)
        add_mpi();
    if (options.peer == PEER_NCCL)
        add_nccl();
    if (options.peer == PEER_COPY)
        add(backend_open_copy());
    if (options.sharing != PLAIN)
        share_memory();
    has_matmul = options.matmul_side > 0;
    if (has_matmul)
        matmul_open();
    return &setup;
}

void setup_end_case(void) {
    timeout_stop();
    on_failure(NULL);
    job.barrier();
    for (int i = setup.count - 1; i >= 0; i--) {
        job.barrier();
        if (setup.is_shared && setup.backends[i].unshare)
            setup.backends[i].unshare(&setup.backends[i]);
        if (setup.backends[i].only_copies)
            setup.backends[i].close(setup.backends[i].comm);
    }
    if (has_matmul)
        matmul_close();
    has_matmul = false;
    if (!device.is_gpu && device.stream)
        device_host_close_stream();
    setup = (struct setup){0};
}

void setup_close(void) {
    if (!has_device)
        return;
    setup_end_case();
    while (cache) {
        struct cached *last = cache;
        job.barrier();
        last->backend.close(last->backend.comm);
        cache = last->next;
        free(last);
    }
    release_plain();
    device.close();
}
