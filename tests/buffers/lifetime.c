/* Buffers come and go in any order, also around their communicator, and leave nothing behind. */
#include <sys/mman.h>

#include "buffers/suite.h"
#include "support/footprint.h"
#include "support/random.h"
#include "support/worker.h"

/* Each process replaces buffers in an order of its own, and some only later. */
static void any_order(struct handle *handle) {
    enum { SLOTS = 12, ROUNDS = 60 };
    tutti_buffer *live[SLOTS] = {0}, *doomed[SLOTS] = {0};
    uint32_t rounds[SLOTS] = {0};
    uint64_t *shared = &handle->process->shared_random, *own = &handle->process->own_random;
    for (int i = 0; i < ROUNDS; i++) {
        const size_t slot = random_below(shared, SLOTS), grave = random_below(own, SLOTS);
        if (live[slot])
            values_check(handle, live[slot], (struct source){rounds[slot], SUM_OF_RANKS, 0});
        tutti_buffer_destroy(doomed[grave]);
        doomed[grave] = live[slot];
        live[slot] = values_distributed(handle, random_below(shared, i % 20 == 7 ? 400000 : 3000));
        rounds[slot] = handle->round;
        CHECK_OK(tutti_buffer_allreduce(handle->comm, live[slot], live[slot], TUTTI_SUM, NULL));
    }
    for (size_t slot = 0; slot < SLOTS; slot++) {
        if (live[slot])
            values_check(handle, live[slot], (struct source){rounds[slot], SUM_OF_RANKS, 0});
        tutti_buffer_destroy(live[slot]);
        tutti_buffer_destroy(doomed[slot]);
    }
}

static void outlive_the_communicator(struct handle *handle) {
    struct handle duplicate = handle_duplicate(handle);
    tutti_buffer *small = values_distributed(&duplicate, FEW), *view = NULL;
    tutti_buffer *large = NULL, *end = NULL;
    CHECK_OK(tutti_buffer_create(duplicate.comm, 300000 + FEW, TUTTI_U32, &large));
    CHECK_OK(tutti_buffer_view(large, 300000, FEW, &end));
    tutti_workspace *workspace = NULL;
    tutti_registration *registration = NULL;
    CHECK_OK(tutti_workspace_create(duplicate.comm, (size_t[]){1, 2, 3}, 3, 4, &workspace));
    CHECK_OK(tutti_registration_create(duplicate.comm, tutti_buffer_pointers(small),
                                       (size_t[]){4, 4, 4}, duplicate.count, &registration));
    CHECK_OK(tutti_buffer_allreduce(duplicate.comm, small, end, TUTTI_SUM, NULL));
    handle_leave(&duplicate);

    values_check(&duplicate, end, (struct source){duplicate.round, SUM_OF_RANKS, 0});
    const uint32_t round = values_fill(&duplicate, small);
    CHECK_OK(tutti_buffer_view(small, 0, FEW, &view));
    tutti_registration_destroy(registration);
    tutti_buffer_destroy(small);
    values_check_own(&duplicate, view, round);
    tutti_buffer_destroy(view);
    tutti_workspace_destroy(workspace);
    tutti_buffer_destroy(large);
    tutti_buffer_destroy(end);
}

/* The first repetitions fill the allocator's caches. */
static void check_no_leak(struct handle *handle, void (*cycle)(struct handle *), int on_host) {
    const int cycles = options.platform == PLATFORM_HOST ? on_host : 2;
    for (int i = 0; i < cycles / 2; i++)
        cycle(handle);
    const struct footprint before = footprint_now();
    for (int i = 0; i < cycles; i++)
        cycle(handle);
    /* Drivers map memory of their own, so there only descriptors and threads are telling. */
    footprint_check_flat(before, on_host);
}

static void communicator_first(struct handle *handle) {
    check_no_leak(handle, outlive_the_communicator, 120);
}

static void after_a_failure(struct handle *handle) {
    struct handle duplicate = handle_duplicate(handle);
    tutti_buffer *buffer = values_distributed(&duplicate, FEW), *made = NULL;
    rank_barrier(handle->process);
    tutti_comm_abort(duplicate.comm);
    CHECK_STATUS(tutti_buffer_allreduce(duplicate.comm, buffer, buffer, TUTTI_SUM, NULL),
                 TUTTI_ERR_ABORTED);
    CHECK_STATUS(tutti_buffer_create(duplicate.comm, FEW, TUTTI_U8, &made), TUTTI_ERR_ABORTED);
    values_check_own(&duplicate, buffer, duplicate.round);
    tutti_buffer_destroy(buffer);
    handle_leave(&duplicate);
}

static void a_peer_leaves(struct handle *handle) {
    struct handle duplicate = handle_duplicate(handle);
    tutti_buffer *made = NULL;
    if (handle->first != 1) {
        CHECK_STATUS(tutti_buffer_create(duplicate.comm, FEW, TUTTI_U8, &made),
                     TUTTI_ERR_PEER_LOST);
        CHECK_ERROR_SAYS("rank 1");
    }
    handle_leave(&duplicate);
}

static void destroyed_inside_a_group(struct handle *handle) {
    struct handle duplicate = handle_duplicate(handle);
    tutti_buffer *buffer = values_distributed(&duplicate, FEW);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_buffer_allreduce(duplicate.comm, buffer, buffer, TUTTI_SUM, NULL));
    CHECK_STATUS(tutti_comm_wait(duplicate.comm), TUTTI_ERR_USAGE);
    handle_leave(&duplicate);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
    values_check_own(&duplicate, buffer, duplicate.round);
    tutti_buffer_destroy(buffer);
}

/* The pages that the parts lie on tell what they cost, whatever else uses the device. */
static void many_small_buffers(struct handle *handle) {
    enum { COUNT = 10000, PAGE_BITS = 21 };
    static tutti_buffer *buffers[COUNT];
    values_run_sample(handle);
    const struct footprint before = footprint_now();
    uintptr_t page = 0;
    int pages = 0;
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(tutti_buffer_create(handle->comm, 16, TUTTI_U32, &buffers[i]));
        const uintptr_t address = (uintptr_t)tutti_buffer_pointer(buffers[i], handle->first);
        pages += address >> PAGE_BITS != page;
        page = address >> PAGE_BITS;
    }
    const struct footprint during = footprint_now();
    CHECK_THAT(pages <= 8, "the buffers lie on %d pages of 2 MiB", pages);
    /* A driver may hold one for each region that it maps. */
    CHECK(during.descriptors - before.descriptors <= (options.platform == PLATFORM_HOST ? 0 : 32));
    CHECK(during.mappings - before.mappings <= 64);

    const uint32_t round = values_fill(handle, buffers[COUNT - 1]);
    values_fill(handle, buffers[COUNT - 2]);
    CHECK_OK(tutti_buffer_allreduce(handle->comm, buffers[COUNT - 1], buffers[0], TUTTI_SUM, NULL));
    values_check(handle, buffers[0], (struct source){round, SUM_OF_RANKS, 0});
    for (int i = 0; i < COUNT; i++)
        tutti_buffer_destroy(buffers[i]);
    CHECK(footprint_now().threads == before.threads);
}

static bool host_promises(size_t bytes) {
    void *test = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return test != MAP_FAILED && munmap(test, bytes) == 0;
}

static const size_t too_much[] = {4 << 20, (size_t)1 << 40, 100};

static void ask_too_much(struct handle *handle) {
    tutti_buffer *made = NULL;
    tutti_workspace *workspace = NULL;
    CHECK_STATUS(tutti_buffer_create_variable(handle->comm, too_much, 3, TUTTI_U8, &made),
                 TUTTI_ERR_NO_MEMORY);
    CHECK_STATUS(tutti_workspace_create(handle->comm, too_much, 3, 4096, &workspace),
                 TUTTI_ERR_NO_MEMORY);
    CHECK(!made && !workspace);
}

static void too_much_for_one_rank(struct handle *handle) {
    if (options.platform == PLATFORM_HOST && host_promises(too_much[1])) {
        worker_skip("this machine grants a TiB of memory");
        return;
    }
    check_no_leak(handle, ask_too_much, 100);
    values_run_sample(handle);
}

const struct test lifetime_tests[] = {
    BOTH_WAYS("destroying buffers in any order", any_order, 0, ),
    BOTH_WAYS("destroying the communicator first", communicator_first, 0, ),
    BOTH_WAYS("destroying the communicator inside a group", destroyed_inside_a_group, 0, ),
    BOTH_WAYS("buffers after a failure", after_a_failure, 0, .settings = QUIET),
    PROCESSES("a peer leaves instead of allocating", a_peer_leaves, 3, 0, .settings = QUIET),
    BOTH_WAYS("10,000 small buffers", many_small_buffers, 0, ),
    BOTH_WAYS("too much for one rank", too_much_for_one_rank, 0, ),
    {0},
};
