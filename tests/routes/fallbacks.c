/* Which route takes over where cuda_ipc declines, and that all kinds of memory work on it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/batch.h"
#include "support/nccl_double.h"
#include "support/test.h"

struct outcome {
    const char *route;
    bool warns; /* of NCCL on NVLink */
};

static void hide_other_gpus(struct rank *rank) {
    CHECK(setenv("CUDA_VISIBLE_DEVICES", (char[]){(char)('0' + rank->index), 0}, 1) == 0);
}

static void count_warning(void *count, tutti_log_level level, const char *text) {
    *(int *)count += level == TUTTI_LOG_WARNING && strstr(text, "NVLink");
}

static void takes_over(struct rank *rank) {
    static int warnings;
    const struct outcome *outcome = rank->data;
    char text[8192], route[64];
    CHECK_OK(tutti_log_set_callback(count_warning, &warnings));
    rank_join(rank);
    tutti_comm_describe(rank->comm, text, sizeof text);
    snprintf(route, sizeof route, ": %s, ", outcome->route);
    CHECK_THAT(strstr(text, route), "the route is not %s: %s", outcome->route, text);
    CHECK(warnings == (outcome->warns && rank->index == 0));
    const struct call calls[] = {{ALLREDUCE, 20000, .type = TUTTI_I32},
                                 {ALLGATHER, 100, .type = TUTTI_U8}};
    for (enum buffer_mode mode = BUFFERS_PLAIN; mode <= BUFFERS_REGISTERED; mode++) {
        options.buffer_mode = mode;
        batch_run(rank, calls, LENGTH(calls));
    }
    rank_leave(rank);
    if (strcmp(outcome->route, "nccl") == 0) {
        CHECK(nccl_double()->uses_p2p == (getenv("CUSIM_LOSE_PEER_WRITES") ? -1 : 1));
        nccl_double_await(&nccl_double()->destroyed);
    }
}

#define CASE(name, ranks, variables, hook, ...)                                                    \
    {                                                                                              \
        name, takes_over, ranks, SIM_ONLY | NO_COMM | OWN_PROCESSES, variables,                    \
            &(const struct outcome){__VA_ARGS__}, .prepare = hook                                  \
    }
#define THROUGH_HOST .route = "cuda_host"
#define THROUGH_NCCL .route = "nccl", .warns = true
#define PINNING_FAILS                                                                              \
    "CUSIM_MACHINE=no-peers CUSIM_FAIL_FUNCTION=cuMemHostRegister CUSIM_FAIL_CALL="

static const struct test tests[] = {
    CASE("hidden GPUs that can be mapped", 2, "CUSIM_MAP_HIDDEN=1", hide_other_gpus,
         .route = "cuda_ipc"),
    CASE("hidden GPUs on NVLink", 2, NULL, hide_other_gpus, THROUGH_NCCL),
    CASE("hidden GPUs on NVLink that lose writes", 2, "CUSIM_MAP_HIDDEN=1 CUSIM_LOSE_PEER_WRITES=1",
         hide_other_gpus, THROUGH_NCCL),
    CASE("hidden GPUs on NVLink, without NCCL", 2, "TUTTI_NCCL_LIBRARY=/nowhere", hide_other_gpus,
         THROUGH_HOST),
    CASE("hidden GPUs on NVLink, with NCCL_P2P_DISABLE", 2, "NCCL_P2P_DISABLE=1", hide_other_gpus,
         THROUGH_HOST),
    CASE("hidden GPUs on PCIe", 2, "CUSIM_MACHINE=sockets", hide_other_gpus, THROUGH_HOST),
    CASE("lost writes", 2, "CUSIM_LOSE_PEER_WRITES=1", NULL, THROUGH_HOST),
    CASE("too many peers on PCIe", 3, "CUSIM_MACHINE=sockets CUSIM_PEER_LIMIT=1", NULL,
         THROUGH_HOST),
    CASE("no virtual memory management on PCIe", 2, "CUSIM_MACHINE=sockets CUSIM_VMM=0", NULL,
         THROUGH_HOST),
    CASE("no virtual memory management on NVLink", 2, "CUSIM_VMM=0", NULL, THROUGH_NCCL),
    CASE("no host memory can be pinned", 2, PINNING_FAILS "1", NULL, .route = "nccl"),
    CASE("none can for the copy engines", 2, PINNING_FAILS "2 TUTTI_COPY_ENGINE_LIMIT=1K", NULL,
         THROUGH_HOST),
    {0},
};

int main(int argc, char **argv) {
    return tests_main("fallbacks", (const struct test *const[]){tests, NULL}, argc, argv);
}
