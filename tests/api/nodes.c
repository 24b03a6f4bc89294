/* Nodes that only the simulated driver can offer: other shapes, and a driver that fails. */
#include <stdlib.h>
#include <string.h>

#include "api/suite.h"
#include "support/cusim.h"
#include "support/footprint.h"

struct node {
    const char *visible[3]; /* CUDA_VISIBLE_DEVICES on each rank; rank r uses ordinal r, modulo */
    const char *reason;     /* part of why cuda_ipc must decline; NULL if it must work */
    const char *link;       /* the slowest, as the communicator describes it */
    const char *variable;   /* NAME=value, on rank 1 alone */
};

static void show_gpus(struct rank *rank) {
    const struct node *node = rank->data;
    if (node->visible[0])
        CHECK(setenv("CUDA_VISIBLE_DEVICES", node->visible[rank->index], 1) == 0);
    if (node->variable && rank->index == 1)
        CHECK(putenv((char *)node->variable) == 0);
}

static void on_node(struct rank *rank) {
    const struct node *node = rank->data;
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    config.transports = "cuda_ipc"; /* or NCCL would stand in where it declines */
    const tutti_status status =
        tutti_comm_create(&id, rank->index, rank->size, TUTTI_ANY_GPU, &config, &rank->comm);
    if (node->reason) {
        CHECK_STATUS(status, TUTTI_ERR_UNSUPPORTED);
        CHECK_ERROR_SAYS("cuda_ipc");
        CHECK_ERROR_SAYS("%s", node->reason);
        CHECK(rank->comm == NULL);
        return;
    }
    CHECK_OK(status);
    CHECK(tutti_comm_device(rank->comm) == rank->device);
    char text[4096];
    tutti_comm_describe(rank->comm, text, sizeof text);
    CHECK_THAT(!node->link || strstr(text, node->link), "the links are not %s: %s", node->link,
               text);
    batch_finish(batch_create_random(rank, memory_plain(rank->device), 8, 64 << 10));
    batch_run_sample(rank);
}

/* False once creation no longer makes that many calls. */
static bool join_with_failed_call(struct rank *rank, int victim, long nth) {
    tutti_config config = rank_config();
    /* Or a failure to map would open another route. */
    config.transports = getenv("NCCL_P2P_DISABLE") ? "cuda_host" : "cuda_ipc";
    CUSIM(cusim_fail_call)(rank->index == victim ? nth : 0);
    const tutti_status status = rank_try_join(rank, &config);
    const char *failed = rank->index == victim ? CUSIM(cusim_failed_call)() : NULL;
    CUSIM(cusim_fail_call)(0);

    const bool reached = rank_any(rank, failed != NULL);
    CHECK_THAT(rank_all_agree(rank, status) && status != TUTTI_ERR_TIMEOUT &&
                   (reached || status == TUTTI_OK),
               "after call %ld (%s) failed on rank %d, this rank got %s", nth,
               failed ? failed : "see that rank", victim, tutti_status_name(status));
    if (status == TUTTI_OK)
        batch_run_sample(rank);
    else
        CHECK_ERROR_SAYS("rank %d", victim);
    rank_leave(rank);
    return reached;
}

/* The driver itself reports the handles that are left when the process exits. */
static void each_call_fails_in_turn(struct rank *rank) {
    const int victim = *(const int *)rank->data;
    int nth = 1;
    join_with_failed_call(rank, victim, 0);
    const struct footprint before = footprint_now();
    while (join_with_failed_call(rank, victim, nth))
        nth++;
    CHECK_THAT(nth > 20, "creation made only %d calls", nth - 1);
    footprint_check_flat(before, nth);
}

/* The library opens the driver only once, so the loop above never meets that. */
static void the_first_call_fails(struct rank *rank) {
    CHECK(join_with_failed_call(rank, 1, 1));
}

/* The driver counts launches alone, and fails the second: that must be the call after the group. */
static void a_group_is_one_launch(struct rank *rank) {
    struct call calls[100];
    for (size_t i = 0; i < LENGTH(calls); i++)
        calls[i] = (struct call){ALLREDUCE, 256, .type = TUTTI_F32};
    rank_join(rank);
    CUSIM(cusim_fail_call)(2);
    batch_run_group(rank, calls, LENGTH(calls));
    CHECK(CUSIM(cusim_failed_call)() == NULL);
    if (rank->index == 0)
        CHECK(tutti_barrier(rank->comm, rank->stream) != TUTTI_OK && CUSIM(cusim_failed_call)());
}

/* Rank 0's barrier runs all the while, and unpinning the splits' memory would wait for it. */
static void splits_go_beside_a_call(struct rank *rank) {
    tutti_comm *other, *split;
    rank_join(rank);
    CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &other));
    if (rank->index == 0)
        CHECK_OK(tutti_barrier(other, rank->stream));
    for (int cycle = 0; cycle < 12; cycle++) {
        CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &split));
        tutti_comm_destroy(split);
    }
    rank_barrier(rank);
    if (rank->index != 0)
        CHECK_OK(tutti_barrier(other, rank->stream));
    CHECK_OK(tutti_comm_wait(other));
    tutti_comm_destroy(other);
}

enum { ON_A_NEW_NODE = SIM_ONLY | NO_COMM | OWN_PROCESSES };

#define NODE(name, ranks, settings, ...)                                                           \
    {                                                                                              \
        name, on_node, ranks, ON_A_NEW_NODE, settings, &(const struct node){__VA_ARGS__},          \
            .prepare = show_gpus                                                                   \
    }
#define WORKS .reason = NULL
#define ACROSS_SOCKETS "CUSIM_MACHINE=sockets CUDA_VISIBLE_DEVICES=2,3,4"
#define HIDDEN "CUSIM_MAP_HIDDEN=1"

static const int first = 0, last = 2;

const struct test node_tests[] = {
    NODE("2 GPUs", 2, "CUSIM_DEVICES=2", WORKS),
    NODE("3 GPUs", 3, "CUSIM_DEVICES=3", WORKS),
    NODE("4 GPUs", 4, "CUSIM_DEVICES=4", WORKS),
    NODE("8 GPUs", 8, "CUSIM_DEVICES=8", WORKS),
    NODE("1 GPU under MPS", 8, "CUSIM_DEVICES=1 CUSIM_MPS=1", WORKS),
    NODE("1 GPU without MPS", 4, "CUSIM_DEVICES=1 CUSIM_MPS=0", WORKS),
    NODE("2 GPUs shared unevenly", 5, "CUSIM_DEVICES=2 CUSIM_MPS=1", WORKS),
    /* GPU 3 reaches no other, and each rank sees it where a peer has its own GPU. */
    NODE("GPUs in another order on each rank", 3, "CUSIM_DEVICES=4 CUSIM_PEERS=1110,1110,1110,0001",
         .visible = {"0,3,2,1", "2,1,3,0", "3,0,2,1"}),
    NODE("one GPU under different ordinals", 2, "CUSIM_DEVICES=2 CUSIM_PEERS=none",
         .visible = {"1,0", "0,1"}),
    NODE("each rank sees its own GPU alone", 3, "CUSIM_DEVICES=3", {"0", "1", "2"},
         .reason = "visible"),
    NODE("one rank cannot see one peer's GPU", 3, "CUSIM_DEVICES=3", {"0,1,2", "0,1", "0,1,2"},
         .reason = "visible"),
    NODE("no peer access", 3, "CUSIM_DEVICES=3 CUSIM_PEERS=none", .reason = "peer access"),
    NODE("no peer access in one direction", 3, "CUSIM_DEVICES=3 CUSIM_PEERS=111,111,101",
         .reason = "peer access"),
    NODE("peer writes that get lost", 3, "CUSIM_DEVICES=3 CUSIM_LOSE_PEER_WRITES=1",
         .reason = "write"),
    NODE("NCCL_P2P_DISABLE on one GPU", 2, "CUSIM_DEVICES=1 NCCL_P2P_DISABLE=1",
         .reason = "NCCL_P2P_DISABLE"),
    NODE("links: NCCL_P2P_DISABLE on one rank", 3, NULL, .variable = "NCCL_P2P_DISABLE=1",
         .reason = "rank 1: NCCL_P2P_DISABLE"),
    NODE("links: a bridged pair", 2, "CUSIM_MACHINE=pairs", .link = "NVLink"),
    NODE("links: beyond a bridged pair", 3, "CUSIM_MACHINE=pairs", .reason = "host bridge"),
    NODE("links: one PCIe switch", 3, "CUSIM_MACHINE=sockets", .link = "a PCIe switch"),
    NODE("links: two GPUs on two sockets", 3, "CUSIM_MACHINE=sockets CUDA_VISIBLE_DEVICES=3,4",
         .link = "a host bridge"),
    NODE("links: three GPUs on two sockets", 3, ACROSS_SOCKETS, .reason = "host bridge"),
    NODE("links: a level that allows more", 3, ACROSS_SOCKETS " NCCL_P2P_LEVEL=SYS",
         .link = "a host bridge"),
    NODE("links: one rank's level allows more", 3, ACROSS_SOCKETS, .variable = "NCCL_P2P_LEVEL=SYS",
         .reason = "host bridge"),
    NODE("links: one rank's level allows less", 2, "CUSIM_MACHINE=sockets",
         .variable = "NCCL_P2P_LEVEL=NVL",
         .reason = "NVL on rank 1, but its link to rank 0 is PIX"),
    NODE("links: NVLink without NVML", 3, "CUSIM_NVML=off", .link = "NVLink"),
    NODE("links: PCIe without NVML", 3, "CUSIM_NVML=off CUSIM_MACHINE=pairs",
         .reason = "host bridge"),
    NODE("links: hidden GPUs", 3, HIDDEN, {"0", "1", "2"}, .link = "NVLink"),
    NODE("links: a switch to GPUs that NVML hides", 3, HIDDEN " CUSIM_NVML=visible",
         {"0", "1", "2"}, .link = "NVLink"),
    NODE("links: a bridge to a GPU that NVML hides", 2,
         HIDDEN " CUSIM_NVML=visible CUSIM_MACHINE=pairs", {"2", "3"}, .link = "NVLink"),
    NODE("links: no bridge to a GPU that NVML hides", 2,
         HIDDEN " CUSIM_NVML=visible CUSIM_MACHINE=pairs", {"1", "2"}, .link = "a host bridge"),
    NODE("links: hidden GPUs lose writes", 2, HIDDEN " CUSIM_LOSE_PEER_WRITES=1", {"0", "1"},
         .reason = "write"),
    NODE("links: hidden GPUs without peer access", 2, HIDDEN " CUSIM_MACHINE=no-peers", {"0", "1"},
         .reason = "peer access"),
    NODE("links: too many peers", 3, "CUSIM_PEER_LIMIT=1", .reason = "TOO_MANY_PEERS"),
    NODE("links: no virtual memory management", 2, "CUSIM_VMM=0", .reason = "virtual memory"),
    NODE("links: one rank needs none of it", 1, "CUSIM_VMM=0 NCCL_P2P_DISABLE=1", WORKS),
    {"each driver call fails on rank 0", each_call_fails_in_turn, 3, ON_A_NEW_NODE, .data = &first},
    {"each driver call fails on rank 2", each_call_fails_in_turn, 3, ON_A_NEW_NODE, .data = &last},
    {"each driver call of cuda_host fails", each_call_fails_in_turn, 3, ON_A_NEW_NODE,
     .settings = "NCCL_P2P_DISABLE=1 TUTTI_LOG=off", .data = &last},
    {"splits of cuda_host go beside a call", splits_go_beside_a_call, 2, ON_A_NEW_NODE,
     .settings = "NCCL_P2P_DISABLE=1"},
    {"100 small allreduces in a group are one launch", a_group_is_one_launch, 2, ON_A_NEW_NODE,
     .settings = "CUSIM_FAIL_FUNCTION=cuLaunchKernelEx TUTTI_LOG=off"},
    {"the first driver call fails", the_first_call_fails, 3, .flags = ON_A_NEW_NODE},
    {0},
};
