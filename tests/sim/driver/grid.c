/* Runs a kernel's threads as fibers, in an order that is meant to expose races.

   A thread runs until it waits, so it gets far ahead of the others, and the order is shuffled at
   every barrier. In a launch with stalls, blocks also stall at random accesses, which lets other
   blocks and other ranks get far ahead. */
#include "grid.h"

#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "engine_random.h"
#include "fiber.h"
#include "memory.h"
#include "multicast.h"
#include "report.h"
#include "residency.h"
#include "sim/cusim.h"
#include "traffic.h"

enum { STALLING_LAUNCH_ODDS = 3, MAX_SLICES_IN_A_ROW = 64 };
enum { POLL_SAMPLE = 4, FULL_POLL_INTERVAL = 32, LONG_SPIN_SLICES = 128 };

enum stop { STOP_PAUSE, STOP_BARRIER, STOP_STALL, STOP_FAULT, STOP_EXIT };

struct thread {
    struct fiber fiber;
    unsigned index, phase;
};

enum { WARP = 32, MAX_WARPS = 32, BARRIERS = 8 };

/* Where some of a block's threads wait for each other. */
struct meeting {
    unsigned arrivals, round;
};

/* Shuffles alternate between two rows, since a lane may be one shuffle ahead of the slowest. */
struct warp {
    struct meeting meeting;
    uint32_t values[2][WARP];
};

/* threads[] holds first those that can run, then those at the barrier; the rest have exited. */
struct block {
    unsigned index, runnable, alive;
    unsigned next; /* where a time slice that was cut short by a stall goes on */
    int votes, verdict;
    unsigned phase, released_phase; /* of its furthest thread, now and at the last barrier */
    unsigned flag_stall_points, data_stall_points, idle_slices;
    bool giving_up;
    uint64_t stalled_until;
    struct warp warps[MAX_WARPS];
    struct meeting barriers[BARRIERS];
    _Alignas(16) char shared[KERNEL_SHARED_BYTES];
    struct thread threads[];
};

struct grid {
    const struct work *work;
    bool has_stalls, backwards;
    unsigned admitted, resident, phase;
    struct block **blocks;
};

static struct {
    const struct grid *grid;
    struct block *block;
    struct thread *thread;
    void *scheduler;
    enum stop stop;
    bool moved_data;
    const char *fault;
    const void *fault_address;
} running;
static _Thread_local bool in_kernel;

static void suspend(enum stop stop) {
    running.stop = stop;
    fiber_switch(&running.thread->fiber.stack_pointer, running.scheduler);
}

/* A fiber's stack is too small to print on. */
static void fault(const char *action, const void *address) {
    running.fault = action;
    running.fault_address = address;
    suspend(STOP_FAULT);
}

/* The odds lengthen with each chance, so a block stalls a few times however long it runs. */
static void maybe_stall(unsigned *stall_points) {
    if (running.grid->has_stalls && one_in(4 * ++*stall_points)) {
        running.block->stalled_until = engine_random_stall_end();
        suspend(STOP_STALL);
    }
}

static int barrier(int vote) {
    running.block->votes |= vote != 0;
    suspend(STOP_BARRIER);
    running.thread->phase = running.block->released_phase;
    return running.block->verdict;
}

static void pause_spin(void) {
    suspend(STOP_PAUSE);
}

static void meet(struct meeting *meeting, unsigned threads) {
    unsigned round = meeting->round;
    running.moved_data = true;
    running.block->giving_up |= running.block->idle_slices > LONG_SPIN_SLICES;
    if (++meeting->arrivals == threads)
        *meeting = (struct meeting){0, round + 1};
    while (meeting->round == round)
        suspend(STOP_PAUSE);
}

static uint32_t shuffle(uint32_t value, unsigned from_lane) {
    struct warp *warp = &running.block->warps[running.thread->index / WARP];
    uint32_t *values = warp->values[warp->meeting.round % 2];
    values[running.thread->index % WARP] = value;
    meet(&warp->meeting, WARP);
    return values[from_lane % WARP];
}

static void sync_warps(unsigned barrier, unsigned warps) {
    if (barrier == 0 || barrier >= BARRIERS)
        fault("used a barrier that it does not have:", (void *)(uintptr_t)barrier);
    meet(&running.block->barriers[barrier], warps * WARP);
}

static void fail_context(void) {
    running.grid->work->context->has_faulted = true;
    suspend(STOP_EXIT);
}

static bool is_registered(const void *address, size_t size) {
    pthread_mutex_lock(&driver_lock);
    bool known = region_covers((uintptr_t)address, size, false);
    pthread_mutex_unlock(&driver_lock);
    return known;
}

static _Atomic long scratch_stores;

long cusim_scratch_stores(void) {
    return scratch_stores;
}

static void before_access(const void *address, size_t size, enum kernel_access access) {
    if ((uintptr_t)address & (size - 1))
        fault("made a misaligned access at", address);
    if (!arena_contains((uintptr_t)address) && !is_registered(address, size))
        fault("touched pageable or wild memory at", address);
    traffic_note_access(running.grid->work->context->device, address, size, access,
                        &running.thread->phase);
    if (running.thread->phase > running.block->phase)
        running.block->phase = running.thread->phase;
    if (access == KERNEL_LOAD_FLAG)
        return;
    if (access == KERNEL_STORE_SCRATCH)
        scratch_stores++;
    running.moved_data = true;
    maybe_stall(access == KERNEL_STORE_FLAG ? &running.block->flag_stall_points
                                            : &running.block->data_stall_points);
}

static void after_flag_store(void) {
    maybe_stall(&running.block->flag_stall_points);
}

static int find_copies(const void *address, size_t size, enum kernel_access access, void **copies) {
    before_access(address, size, access);
    int count = switch_find_copies(address, size, access == KERNEL_LOAD_DATA,
                                   running.grid->work->context->device, copies);
    if (count == 0)
        fault("used multimem on what is no multicast address of its GPU, at", address);
    return count;
}

static struct kernel_runtime runtime = {.barrier = barrier,
                                        .shuffle = shuffle,
                                        .sync_warps = sync_warps,
                                        .pause = pause_spin,
                                        .fail_context = fail_context,
                                        .before_access = before_access,
                                        .after_flag_store = after_flag_store,
                                        .find_copies = find_copies,
                                        .clock_ns = now_ns};

static void run_thread(void) {
    const struct work *work = running.grid->work;
    work->launch.kernel->run(&runtime, work->payload);
    suspend(STOP_EXIT);
}

static enum stop resume(struct thread *thread) {
    if (!thread->fiber.stack_top)
        fiber_create(&thread->fiber, run_thread);
    running.thread = thread;
    runtime.thread.x = thread->index;
    fiber_switch(&running.scheduler, thread->fiber.stack_pointer);
    fiber_check_stack(&thread->fiber);
    if (running.stop == STOP_FAULT)
        grid_fault(running.fault, running.fault_address);
    if (running.stop == STOP_EXIT)
        fiber_destroy(&thread->fiber);
    return running.stop;
}

static void swap_threads(struct block *block, unsigned a, unsigned b) {
    struct thread held = block->threads[a];
    block->threads[a] = block->threads[b];
    block->threads[b] = held;
}

static void release_barrier(struct block *block) {
    block->verdict = block->votes;
    block->votes = 0;
    block->released_phase = block->phase;
    block->giving_up = false;
    block->runnable = block->alive;
    for (unsigned left = block->alive; left > 1; left--)
        swap_threads(block, left - 1, engine_random_below(left));
}

/* Runs the block's next thread until it stops, and files it accordingly. */
static enum stop run_next(struct block *block) {
    if (block->next + 1 < block->runnable) {
        fiber_prefetch(&block->threads[block->next + 1].fiber);
        fiber_prefetch(&block->threads[block->runnable - 2].fiber);
    }
    enum stop stop = resume(&block->threads[block->next]);
    if (stop == STOP_PAUSE || (stop == STOP_STALL && one_in(2)))
        block->next++;
    if (stop == STOP_BARRIER || stop == STOP_EXIT) {
        swap_threads(block, block->next, --block->runnable);
        block->giving_up |= block->idle_slices > LONG_SPIN_SLICES;
    }
    if (stop == STOP_EXIT) /* as on a GPU, a barrier does not wait for it */
        swap_threads(block, block->runnable, --block->alive);
    return stop;
}

/* Runs each runnable thread once. While a block only spins, most time slices poll with just a few
   of its threads. That stops when one ends a long spin, since the rest must count their spins to
   give up too. */
static enum progress run_slice(struct block *block) {
    if (block->runnable == 0)
        release_barrier(block);
    bool samples = block->idle_slices % FULL_POLL_INTERVAL != 0 && !block->giving_up;
    unsigned pauses = 0;
    running.moved_data = false;
    while (block->next < block->runnable && !(samples && pauses == POLL_SAMPLE)) {
        enum stop stop = run_next(block);
        if (stop == STOP_STALL) {
            block->idle_slices = 0;
            return PROGRESS_MADE;
        }
        pauses += stop == STOP_PAUSE;
        samples &= stop == STOP_PAUSE && !running.moved_data;
    }
    block->next = 0;
    bool idle = pauses > 0 && !running.moved_data;
    block->idle_slices = idle ? block->idle_slices + 1 : 0;
    if (block->alive == 0)
        return PROGRESS_DONE;
    return idle ? PROGRESS_NONE : running.moved_data ? PROGRESS_MADE : PROGRESS_UNKNOWN;
}

static enum progress run_block(struct block *block) {
    if (block->stalled_until && now_ns() < block->stalled_until)
        return PROGRESS_NONE;
    block->stalled_until = 0;
    running.block = block;
    runtime.block.x = block->index;
    runtime.shared = block->shared;
    enum progress best = PROGRESS_NONE;
    for (unsigned slices = 1 + engine_random_below(MAX_SLICES_IN_A_ROW); slices > 0; slices--) {
        enum progress progress = run_slice(block);
        if (progress > best)
            best = progress;
        if (progress == PROGRESS_NONE || progress == PROGRESS_DONE || block->stalled_until)
            break;
    }
    return best;
}

static void admit_blocks(struct grid *grid) {
    const struct launch *launch = &grid->work->launch;
    while (grid->admitted < launch->blocks &&
           grid->resident < launch->sms * launch->blocks_per_sm &&
           residency_take(grid->work->context->device, launch->blocks_per_sm)) {
        struct block *block = allocate(sizeof *block + launch->threads * sizeof(struct thread));
        block->index = grid->backwards ? launch->blocks - 1 - grid->admitted : grid->admitted;
        memset(block->shared, 0xa5, sizeof block->shared);
        block->alive =
            launch->threads; /* all as if at a barrier, so the first time slice shuffles */
        for (unsigned i = 0; i < launch->threads; i++)
            block->threads[i].index = i;
        grid->blocks[grid->resident++] = block;
        grid->admitted++;
    }
}

struct grid *grid_create(const struct work *work) {
    struct grid *grid = allocate(sizeof *grid);
    grid->work = work;
    grid->has_stalls = settings.delay_us > 0 && one_in(STALLING_LAUNCH_ODDS);
    grid->backwards = one_in(2);
    grid->blocks = allocate(settings.sms * work->launch.blocks_per_sm * sizeof(struct block *));
    return grid;
}

enum progress grid_step(struct grid *grid) {
    const struct launch *launch = &grid->work->launch;
    admit_blocks(grid);
    running.grid = grid;
    runtime.block_size.x = launch->threads;
    runtime.grid_size.x = launch->blocks;
    enum progress best = PROGRESS_NONE;
    /* Picks from the blocks that have had no time slice yet, and moves each pick behind them. */
    for (unsigned left = grid->resident; left > 0; left--) {
        unsigned pick = engine_random_below(left);
        struct block *block = grid->blocks[pick];
        grid->blocks[pick] = grid->blocks[left - 1];
        grid->blocks[left - 1] = block;
        in_kernel = true;
        enum progress progress = run_block(block);
        in_kernel = false;
        if (progress == PROGRESS_DONE) {
            residency_return(grid->work->context->device, launch->blocks_per_sm);
            grid->blocks[left - 1] = grid->blocks[--grid->resident];
            if (block->phase > grid->phase)
                grid->phase = block->phase;
            free(block);
            progress = PROGRESS_MADE;
        }
        if (progress > best)
            best = progress;
    }
    if (grid->resident > 0 || grid->admitted < launch->blocks)
        return best;
    traffic_note_kernel(grid->phase);
    free(grid->blocks);
    free(grid);
    return PROGRESS_DONE;
}

bool grid_is_running(void) {
    return in_kernel;
}

void grid_fault(const char *action, const void *address) {
    const struct work *work = running.grid->work;
    fatal("kernel %s on device %d, block %u, thread %u %s %p", work->launch.name,
          work->context->device, runtime.block.x, runtime.thread.x, action, address);
}
