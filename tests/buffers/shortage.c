/* Allocations that fail on one simulated GPU. The driver itself reports what they leak. */
#include "buffers/suite.h"
#include "support/cusim.h"
#include "support/footprint.h"

static size_t free_bytes_of(const struct handle *handle) {
    size_t total = 0, part = 0;
    FOR_OWN_RANKS (rank, handle) {
        tutti_device *device = handle_open_device(handle, rank);
        CHECK_OK(tutti_device_memory(device, &part, NULL));
        tutti_device_close(device);
        total += part;
    }
    return total;
}

/* Leaves rank 1's GPU with about a MiB. */
static tutti_memory *fill_one_gpu(const struct handle *handle) {
    tutti_memory *filler = NULL;
    size_t free_bytes = 0;
    if (!tutti_comm_member(handle->comm, 1))
        return NULL;
    tutti_device *device = handle_open_device(handle, 1);
    CHECK_OK(tutti_device_memory(device, &free_bytes, NULL));
    CHECK_OK(tutti_memory_allocate(device, (free_bytes - 1) >> 21 << 21, &filler));
    tutti_device_close(device);
    return filler;
}

static void one_gpu_is_full(struct handle *handle) {
    tutti_buffer *made = NULL, *kept = values_distributed(handle, FEW);
    const uint32_t round = handle->round;
    tutti_memory *filler = fill_one_gpu(handle);
    const size_t before = free_bytes_of(handle);
    CHECK_STATUS(tutti_buffer_create(handle->comm, 3 << 20, TUTTI_U8, &made), TUTTI_ERR_NO_MEMORY);
    CHECK_ERROR_SAYS("rank 1");
    CHECK(!made && free_bytes_of(handle) == before);

    /* A rank without a part needs no memory. */
    tutti_buffer_destroy(values_rooted(handle, 2, 1 << 20));
    CHECK_OK(tutti_memory_free(filler));
    tutti_buffer_destroy(values_distributed(handle, 1 << 20));
    values_check_own(handle, kept, round);
    tutti_buffer_destroy(kept);
    values_run_sample(handle);
}

static tutti_status make_buffer(tutti_comm *comm, void *const *pointers, int count, void **made) {
    return tutti_buffer_create(comm, 3 << 20, TUTTI_U8, (tutti_buffer **)made);
}

static tutti_status make_import(tutti_comm *comm, void *const *pointers, int count, void **made) {
    return tutti_buffer_import(comm, pointers, (size_t[]){FEW, FEW, FEW}, count, TUTTI_U32,
                               (tutti_buffer **)made);
}

typedef tutti_status maker(tutti_comm *comm, void *const *pointers, int count, void **made);

/* Returns whether the victim got as far as the nth call. */
static bool make_with_failed_call(struct handle *handle, maker *make, void *const *pointers,
                                  int nth) {
    struct handle duplicate = handle_duplicate(handle);
    const bool is_victim = tutti_comm_member(duplicate.comm, 1) != NULL;
    void *made = NULL;
    if (is_victim)
        CUSIM(cusim_fail_call)(nth);
    const tutti_status status = make(duplicate.comm, pointers, duplicate.count, &made);
    const char *failed = is_victim && nth > 0 ? CUSIM(cusim_failed_call)() : NULL;
    CUSIM(cusim_fail_call)(0);
    const bool reached = rank_any(handle->process, failed != NULL);
    CHECK_THAT(rank_all_agree(handle->process, status) && (reached || status == TUTTI_OK),
               "after call %d (%s) failed, this rank got %s", nth, failed ? failed : "see rank 1",
               tutti_status_name(status));
    CHECK((status == TUTTI_OK) == (made != NULL));
    if (tutti_status_is_fatal(status))
        CHECK_STATUS(tutti_comm_status(duplicate.comm), status);
    else
        CHECK_OK(tutti_buffer_barrier(duplicate.comm, NULL));
    tutti_buffer_destroy(made);
    handle_leave(&duplicate);
    return reached;
}

static void each_call_fails_in_turn(struct handle *handle, maker *make) {
    tutti_memory *memory[3] = {0};
    void *pointers[3];
    for (int i = 0; i < handle->count; i++) {
        tutti_device *device = handle_open_device(handle, handle->first + i);
        CHECK_OK(tutti_memory_allocate(device, FEW * sizeof(uint32_t), &memory[i]));
        pointers[i] = tutti_memory_pointer(memory[i]);
        tutti_device_close(device);
    }
    make_with_failed_call(handle, make, pointers, 0);
    const struct footprint before = footprint_now();
    const size_t free_before = free_bytes_of(handle);
    int nth = 1;
    while (make_with_failed_call(handle, make, pointers, nth))
        nth++;
    CHECK_THAT(nth > 10, "it made only %d calls", nth - 1);
    footprint_check_flat(before, nth);
    CHECK(free_bytes_of(handle) == free_before);
    for (int i = 0; i < handle->count; i++)
        CHECK_OK(tutti_memory_free(memory[i]));
}

static void allocation_fails(struct handle *handle) {
    each_call_fails_in_turn(handle, make_buffer);
}

static void import_fails(struct handle *handle) {
    each_call_fails_in_turn(handle, make_import);
}

enum { ON_A_NEW_NODE = SIM_ONLY | OWN_PROCESSES };
#define PROMPT QUIET " CUSIM_DELAY_US=0"

const struct test shortage_tests[] = {
    BOTH_WAYS("one GPU is full", one_gpu_is_full, ON_A_NEW_NODE, .settings = "CUSIM_MEMORY_MB=256"),
    PROCESSES("each driver call of an allocation fails", allocation_fails, 2, ON_A_NEW_NODE,
              .settings = PROMPT),
    PROCESSES("each driver call of an import fails", import_fails, 2, ON_A_NEW_NODE | LONG,
              .settings = PROMPT),
    LOCAL("each driver call of an allocation fails, 2 in one process", allocation_fails, 2, 0,
          ON_A_NEW_NODE | LONG, .settings = PROMPT),
    {0},
};
