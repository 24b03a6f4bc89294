/* Calls on owned and registered memory pass nothing through scratch. Each case also runs on plain
   memory, where the same probe must find the staging. */
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sharing/suite.h"
#include "support/clock.h"
#include "support/cusim.h"
#include "support/gpu.h"
#ifdef HAVE_CUDA
#include "support/gpu_driver.h"
#endif

enum { COUNT = 3 << 12, SHARE_BYTES = COUNT * sizeof(uint32_t), MARK_BYTES = 64 };

enum kind { PLAIN, OWNED, REGISTERED };

struct side {
    struct memory plain;
    tutti_buffer *buffer;
    tutti_registration *registration;
    void *address;
};

static struct side side_create(struct rank *rank, enum kind kind, size_t bytes) {
    struct side side = {memory_create(memory_plain(rank->device), bytes), NULL, NULL, NULL};
    side.address = side.plain.address;
    if (kind == OWNED) {
        CHECK_OK(tutti_buffer_create(rank->comm, bytes, TUTTI_U8, &side.buffer));
        side.address = tutti_buffer_pointer(side.buffer, rank->index);
    } else if (kind == REGISTERED) {
        CHECK_OK(
            tutti_registration_create(rank->comm, &side.address, &bytes, 1, &side.registration));
        CHECK(tutti_registration_is_shared(side.registration));
    }
    return side;
}

static void side_destroy(struct side *side) {
    tutti_buffer_destroy(side->buffer);
    tutti_registration_destroy(side->registration);
    memory_destroy(&side->plain);
}

static bool shared_memory_holds(unsigned char byte) {
    char line[512], mark[MARK_BYTES];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    memset(mark, byte, sizeof mark);
    while (!found && fgets(line, sizeof line, maps)) {
        char *rest;
        const uintptr_t start = strtoumax(line, &rest, 16), end = strtoumax(rest + 1, NULL, 16);
        found = strstr(line, "memfd:tutti") && strstr(line, " rw-s ") &&
                memmem((void *)start, end - start, mark, sizeof mark);
    }
    fclose(maps);
    return found;
}

/* On the host, inputs of a byte of their own are looked for in all shared memory, once the buffers
   are wiped. On simulated GPUs, the kernels' stores to scratch are counted. */
static bool is_staged(struct rank *rank, const struct call *call, enum kind kind) {
    static unsigned char next_mark = 0x40;
    const unsigned char mark = ++next_mark;
    const size_t bytes = SHARE_BYTES * (size_t)rank->size;
    const bool on_host = rank->device == TUTTI_HOST;
    struct side send = side_create(rank, kind, bytes), recv = side_create(rank, kind, bytes);
    const long before = on_host ? 0 : CUSIM(cusim_scratch_stores)();
    if (on_host)
        memset(send.address, mark, bytes);
    CHECK_OK(call_issue(call, rank, send.address, recv.address, rank->stream));
    CHECK_OK(tutti_comm_wait(rank->comm));
    if (on_host) {
        memset(send.address, 0, bytes);
        memset(recv.address, 0, bytes);
    }
    rank_barrier(rank);
    const bool staged =
        on_host ? shared_memory_holds(mark) : CUSIM(cusim_scratch_stores)() > before;
    const bool anywhere = rank_any(rank, staged);
    side_destroy(&send);
    side_destroy(&recv);
    return anywhere;
}

static void stage_nothing(struct rank *rank) {
    const enum kind *kind = rank->data;
    for (enum collective_id id = 0; id < BARRIER; id++) {
        const struct call call = {id, COUNT, TUTTI_U32, .root = 1};
        CHECK_THAT(!is_staged(rank, &call, *kind), "%s was staged", call_text(&call));
        CHECK_THAT(is_staged(rank, &call, PLAIN), "the probe missed %s", call_text(&call));
    }
}

/* Rank 0 has dropped the region that its peers name, so it must not be asked to work there. */
static void a_rank_has_freed_the_peers_region(struct rank *rank) {
    const size_t count = 300000, bytes = count * sizeof(uint32_t);
    struct side first = side_create(rank, OWNED, bytes), second = side_create(rank, OWNED, bytes);
    struct side *kept = rank->index == 0 ? &second : &first;
    side_destroy(rank->index == 0 ? &first : &second);
    memset(kept->plain.image, 1, bytes);
    CHECK_OK(tutti_buffer_upload(kept->buffer, rank->index, kept->plain.image, bytes));
    CHECK_OK(tutti_allreduce(rank->comm, kept->address, kept->address, count, TUTTI_U32, TUTTI_SUM,
                             rank->stream));
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK_OK(tutti_buffer_download(kept->buffer, rank->index, kept->plain.image, bytes));
    CHECK(memory_first_other(kept->plain.image, bytes, (unsigned char)rank->size) == bytes);
    side_destroy(kept);
}

#ifdef HAVE_CUDA
static void await_release(void *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue;
}

/* Rank 1's kernel starts only after rank 0's call has failed, and its buffer holds other data. With
   `data`, rank 0's own kernel starts only after the abort. */
static void a_late_kernel_keeps_out(struct rank *rank) {
    const size_t bytes = SHARE_BYTES;
    struct side side = side_create(rank, REGISTERED, bytes);
    sem_t release;
    sem_init(&release, 0, 0);
    memory_fill(&side.plain, 1);
    if (rank->index == 1 || rank->data)
        GPU(cuLaunchHostFunc(rank->stream, await_release, &release));
    CHECK_OK(tutti_allreduce(rank->comm, side.address, side.address, COUNT, TUTTI_U32, TUTTI_SUM,
                             rank->stream));
    rank_barrier(rank);
    if (rank->index == 0) {
        tutti_comm_abort(rank->comm);
        sem_post(&release);
        GPU(cuStreamSynchronize(rank->stream));
        memory_fill(&side.plain, 7);
    }
    rank_barrier(rank);
    sem_post(&release);
    GPU(cuStreamSynchronize(rank->stream));
    rank_barrier(rank);
    memory_download(&side.plain);
    CHECK(rank->index == 1 || memory_first_other(side.plain.image, bytes, 7) == bytes);
    side_destroy(&side);
}

static void *wake_later(void *pid) {
    clock_sleep_ms(500);
    kill(*(const pid_t *)pid, SIGCONT);
    return NULL;
}

/* A simulated GPU stops with its process. Rank 1's does so with its share, the second half,
   begun. */
static void a_kernel_at_work_is_waited_for(struct rank *rank) {
    const size_t bytes = 8 << 20;
    struct side side = side_create(rank, REGISTERED, bytes);
    pid_t own = getpid(), pids[2];
    pthread_t waker;
    memory_fill(&side.plain, 1);
    rank_allgather(rank, &own, pids, sizeof own);
    CHECK_OK(tutti_allreduce(rank->comm, side.address, side.address, bytes, TUTTI_U8, TUTTI_SUM,
                             rank->stream));
    if (rank->index == 0) {
        for (char first = 1; first == 1;)
            gpu_copy(&first, (char *)side.address + bytes / 2, 1);
        CHECK(kill(pids[1], SIGSTOP) == 0 &&
              pthread_create(&waker, NULL, wake_later, &pids[1]) == 0);
        tutti_comm_abort(rank->comm);
        GPU(cuStreamSynchronize(rank->stream));
        memory_fill(&side.plain, 7);
        pthread_join(waker, NULL);
    }
    GPU(cuStreamSynchronize(rank->stream));
    rank_barrier(rank);
    memory_download(&side.plain);
    CHECK(rank->index == 1 || memory_first_other(side.plain.image, bytes, 7) == bytes);
    side_destroy(&side);
}
#endif

static const enum kind owned = OWNED, registered = REGISTERED;

#define LARGE_CALLS "TUTTI_ONE_SHOT_LIMIT=0"

const struct test zcopy_tests[] = {
    {"owned host memory is not staged", stage_nothing, 3, HOST_ONLY, LARGE_CALLS, .data = &owned},
    {"owned GPU memory is not staged", stage_nothing, 3, SIM_ONLY, LARGE_CALLS, .data = &owned},
    {"registered GPU memory is not staged", stage_nothing, 3, SIM_ONLY, LARGE_CALLS,
     .data = &registered},
    {"a rank has freed its peers' region", a_rank_has_freed_the_peers_region, 3,
     .settings = LARGE_CALLS},
#ifdef HAVE_CUDA
    {"a late kernel keeps out of a failed call's buffers", a_late_kernel_keeps_out, 2,
     GPU_ONLY | OWN_COMM, .settings = LARGE_CALLS},
    {"a late kernel keeps out after a pause", a_late_kernel_keeps_out, 2,
     SIM_ONLY | OWN_COMM | OWN_PROCESSES, LARGE_CALLS " CUSIM_DEVICES=1 CUSIM_MPS=0",
     .data = "held"},
    {"a failed call waits for a kernel in its buffers", a_kernel_at_work_is_waited_for, 2,
     SIM_ONLY | OWN_COMM | OWN_PROCESSES, .settings = LARGE_CALLS " TUTTI_MAX_BLOCKS=1"},
#endif
    {0},
};
