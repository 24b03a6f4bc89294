/* The transport serves only where it is named or has been checked, and would take calls. */
#include "multicast/owned.h"
#include "support/cusim.h"

static size_t gpu_bytes_with(struct rank *rank, const char *transports) {
    size_t bytes = 0;
    rank_leave(rank);
    CHECK(join_switch(rank, transports));
    CHECK_OK(tutti_comm_memory(rank->comm, &bytes, NULL));
    return bytes;
}

struct setup {
    const char *profile; /* after its first line */
    const char *transports, *words;
};

/* No object is made, or the driver would hang. */
static void stays_closed(struct rank *rank) {
    const struct setup *setup = rank->data;
    const size_t without = gpu_bytes_with(rank, "cuda_ipc");
    CUSIM(cusim_hang_multicast)("cuMulticast");
    if (setup->profile)
        use_profile(setup->profile);
    CHECK(gpu_bytes_with(rank, setup->transports) == without);
    CHECK(describes(rank, setup->words));
    CHECK_OK(owned_open(rank));
    owned_run(rank, &(struct call){ALLREDUCE, 3001, .type = TUTTI_I32}, 0, false);
    owned_close();
}

static void serves_where_checked(struct rank *rank) {
    use_profile("[multicast]\n" GPU_LINE(1, "off") ALL_CHECKED);
    CHECK(join_switch(rank, NULL));
    CHECK(describes(rank, "transport multicast: open"));
    struct rank child = rank_split(rank, rank->index == 0, 0);
    CHECK(describes(&child, "transport multicast: open") == (child.size == 3));
    batch_run_sample(&child);
    rank_leave(&child);
}

#define CLOSED(name, ranks, ...)                                                                   \
    {                                                                                              \
        "choice: " name, stays_closed, ranks, ON_A_NEW_NODE, .data = &(const struct setup) {       \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define OFF "transport multicast: off: TUTTI_PROFILE has no passed check of these GPUs"
#define IDLE "transport multicast: closed: it would take no calls"

const struct test choice_tests[] = {
    CLOSED("by default", 3, .words = OFF),
    CLOSED("with a profile that has no check", 3, "[gpu, 3 ranks]\nblocks = 8\n", .words = OFF),
    CLOSED("with a profile that only names it", 3, "[gpu, 3 ranks]\ntransports = multicast\n",
           .words = OFF),
    CLOSED("with a check of other GPUs", 3,
           "[multicast]\n" GPU_LINE(0, "on") GPU_LINE(1, "on") GPU_LINE(7, "on"), .words = OFF),
    CLOSED("with a later check that failed", 3, ALL_CHECKED "[multicast]\n" GPU_LINE(2, "off"),
           .words = OFF),
    CLOSED("checked, but left out", 3, ALL_CHECKED, "cuda_ipc,nccl", "multicast: unavailable"),
    CLOSED("checked, but of no use to a pair", 2, ALL_CHECKED, .words = IDLE),
    CLOSED("named, but alone", 1, NULL, "multicast", IDLE),
    {"choice: where it has been checked", serves_where_checked, 4, .flags = ON_A_NEW_NODE},
    {0},
};
