/* Where the switch cannot be used, all ranks go on without it, and one of them says why. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "multicast/owned.h"
#include "support/cusim.h"
#include "support/footprint.h"
#include "support/worker.h"

#define IS_OPEN "transport multicast: open"

static const struct call sample = {ALLREDUCE, 3001, .type = TUTTI_I32};

struct capture {
    FILE *file;
    int saved;
};

static struct capture capture_stderr(void) {
    const struct capture capture = {tmpfile(), dup(STDERR_FILENO)};
    CHECK(capture.file && capture.saved >= 0 && dup2(fileno(capture.file), STDERR_FILENO) >= 0);
    return capture;
}

/* Collective: all ranks together have warned this often, each time with the reason. */
static void check_warnings(struct rank *rank, struct capture capture, int expected,
                           const char *reason) {
    char line[2048];
    int warnings = 0;
    CHECK(dup2(capture.saved, STDERR_FILENO) >= 0 && close(capture.saved) == 0);
    rewind(capture.file);
    for (; fgets(line, sizeof line, capture.file); warnings++)
        CHECK_THAT(strstr(line, "warning: transport multicast") && strstr(line, reason),
                   "the log says: %s", line);
    fclose(capture.file);
    CHECK_THAT(warnings == (rank->index == 0 ? expected : 0), "it warned %d times", warnings);
}

struct cause {
    const char *reason;
    int warnings;
};

static void falls_back(struct rank *rank) {
    const struct cause *cause = rank->data;
    tutti_config config = rank_config();
    if (options.platform == PLATFORM_CUDA && tutti_multicast_query(rank->device) == TUTTI_OK) {
        worker_skip("this GPU supports multicast");
        return;
    }
    use_profile(ALL_CHECKED);
    const struct capture capture = capture_stderr();
    for (int repeat = 0; repeat < 2; repeat++) {
        rank_join(rank);
        CHECK(!describes(rank, IS_OPEN) && describes(rank, cause->reason));
        batch_run(rank, &sample, 1);
        rank_leave(rank);
    }
    check_warnings(rank, capture, cause->warnings, cause->reason);
    config.transports = "multicast";
    CHECK_STATUS(rank_try_join(rank, &config), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("asks for multicast");
    CHECK_ERROR_SAYS("%s", cause->reason);
}

static void leaves_no_error(struct rank *rank) {
    rank_join(rank);
    CHECK_THAT(!*tutti_last_error(), "a creation that succeeded left an error");
}

/* There is room for the scratch and for two buffers. */
static void runs_out_of_objects(struct rank *rank) {
    tutti_buffer *others[2] = {0};
    const struct capture capture = capture_stderr();
    CHECK(join_switch(rank, "multicast"));
    for (size_t i = 0; i < LENGTH(others); i++)
        CHECK_OK(tutti_buffer_create(rank->comm, OWNED_BYTES, TUTTI_U8, &others[i]));
    CHECK_OK(owned_open(rank));
    owned_run(rank, &sample, 0, false);
    owned_close();
    check_warnings(rank, capture, 1, rank->data);

    for (size_t i = 0; i < LENGTH(others); i++)
        tutti_buffer_destroy(others[i]);
    CHECK_OK(owned_open(rank));
    owned_run(rank, &sample, 0, true);
    owned_close();
}

static void small_buffers_share_an_object(struct rank *rank) {
    tutti_buffer *buffers[200] = {0};
    CHECK(join_switch(rank, "multicast"));
    for (size_t i = 0; i < LENGTH(buffers); i++)
        CHECK_OK(tutti_buffer_create(rank->comm, 1024, TUTTI_U32, &buffers[i]));
    tutti_buffer *last = buffers[LENGTH(buffers) - 1];
    CHECK_OK(tutti_buffer_allreduce(rank->comm, last, last, TUTTI_BOR, NULL));
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK(
        rank_any(rank, CUSIM(cusim_switch_accesses)(tutti_buffer_pointer(last, rank->index)) > 0));
    for (size_t i = 0; i < LENGTH(buffers); i++)
        tutti_buffer_destroy(buffers[i]);
}

/* Collective. The function that failed on the victim; "" if the count was never reached. */
struct failure {
    char function[64];
};

static struct failure stop_failing(struct rank *rank, int victim, tutti_status status) {
    struct failure mine = {""}, all[TUTTI_MAX_NODE_RANKS];
    if (rank->index == victim && CUSIM(cusim_failed_call)())
        snprintf(mine.function, sizeof mine.function, "%s", CUSIM(cusim_failed_call)());
    CUSIM(cusim_fail_call)(0);
    rank_allgather(rank, &mine, all, sizeof mine);
    CHECK_THAT(rank_all_agree(rank, status) && status != TUTTI_ERR_TIMEOUT &&
                   (status == TUTTI_OK || !strstr(all[victim].function, "Multicast")),
               "after %s failed, this rank got %s", all[victim].function,
               tutti_status_name(status));
    return all[victim];
}

/* Calls before and after the transport's own may fail the creation, but none among them may. */
static void each_call_of_set_up_fails(struct rank *rank) {
    const int victim = *(const int *)rank->data;
    const tutti_config config = rank_config();
    int fallbacks = 0, of_multicast = 0, nth = 0;
    bool is_past = false, is_open = false;
    use_profile(ALL_CHECKED);
    rank_join(rank);
    batch_run(rank, &sample, 1);
    rank_leave(rank);
    const struct footprint before = footprint_now();
    for (struct failure failure = {"?"}; failure.function[0]; rank_leave(rank)) {
        nth++;
        CUSIM(cusim_fail_call)(rank->index == victim ? nth : 0);
        const tutti_status status = rank_try_join(rank, &config);
        failure = stop_failing(rank, victim, status);
        is_past |= status != TUTTI_OK && fallbacks > 0;
        is_open = status == TUTTI_OK && describes(rank, IS_OPEN);
        CHECK(rank_all_agree(rank, is_open));
        if (status != TUTTI_OK || is_open || !describes(rank, "transport cuda_ipc: open"))
            continue;
        CHECK_THAT(!is_past, "a call before %s failed the whole creation", failure.function);
        fallbacks++;
        of_multicast += strstr(failure.function, "Multicast") != NULL;
        batch_run(rank, &sample, 1);
    }
    CHECK_THAT(is_open, "the failures used up the one object that is allowed");
    CHECK_THAT(fallbacks > 25 && of_multicast >= 4, "only %d calls led to a fall-back", fallbacks);
    footprint_check_flat(before, nth);
    if (rank->index == 0)
        printf("%d of %d failed calls led to a fall-back\n", fallbacks, nth - 1);
}

static void each_call_of_a_bind_fails(struct rank *rank) {
    const int victim = *(const int *)rank->data;
    int of_multicast = 0, nth = 0;
    tutti_buffer *buffer = NULL;
    for (struct failure failure = {"?"}; failure.function[0];) {
        if (!rank->comm)
            CHECK(join_switch(rank, "multicast"));
        nth++;
        CUSIM(cusim_fail_call)(rank->index == victim ? nth : 0);
        const tutti_status status =
            tutti_buffer_create(rank->comm, OWNED_BYTES / sizeof(int32_t), TUTTI_I32, &buffer);
        failure = stop_failing(rank, victim, status);
        if (status != TUTTI_OK) {
            rank_leave(rank);
            continue;
        }
        void *memory = tutti_buffer_pointer(buffer, rank->index);
        CHECK_OK(
            tutti_allreduce(rank->comm, memory, memory, 4096, TUTTI_I32, TUTTI_MAX, rank->stream));
        CHECK_OK(tutti_comm_wait(rank->comm));
        const bool is_bound = rank_any(rank, CUSIM(cusim_switch_accesses)(memory) > 0);
        CHECK(failure.function[0] || is_bound);
        of_multicast += !is_bound && strstr(failure.function, "Multicast");
        tutti_buffer_destroy(buffer);
    }
    CHECK(of_multicast >= 4);
}

#define FALLS_BACK(name, flags, settings, ...)                                                     \
    {                                                                                              \
        "fall-back: " name, falls_back, 3, flags, settings, .data = &(const struct cause) {        \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define SMALL "TUTTI_LOG=off TUTTI_CHUNK_SIZE=8K TUTTI_MAX_BLOCKS=2 CUSIM_DELAY_US=0"

enum { ON_ANY_NEW_NODE = GPU_ONLY | NO_COMM | OWN_PROCESSES };

static const int first = 0, last = 1;

const struct test fallback_tests[] = {
    FALLS_BACK("no switch", ON_ANY_NEW_NODE, "CUSIM_MULTICAST=off", "does not support multicast",
               0),
    FALLS_BACK("an old driver", ON_A_NEW_NODE, "CUSIM_MULTICAST=absent", "no multicast functions",
               0),
    FALLS_BACK("ranks that share a GPU", ON_A_NEW_NODE, "CUSIM_DEVICES=2",
               "ranks 0 and 2 share a GPU", 0),
    FALLS_BACK("turned off", ON_A_NEW_NODE, "TUTTI_MULTICAST_OBJECTS=0",
               "TUTTI_MULTICAST_OBJECTS is 0", 0),
    FALLS_BACK("turned off for NCCL", ON_A_NEW_NODE, "NCCL_NVLS_ENABLE=0", "NCCL_NVLS_ENABLE is 0",
               0),
    FALLS_BACK("no fabric manager", ON_A_NEW_NODE, "CUSIM_MULTICAST=no-manager", "fabric manager",
               1),
    FALLS_BACK("no slot", ON_A_NEW_NODE, "CUSIM_MULTICAST_SLOTS=0", "slots may be used up", 1),
    FALLS_BACK("a switch that loses data", ON_A_NEW_NODE, "CUSIM_MULTICAST=lossy",
               "self-test failed", 1),
    {"fall-back: it leaves no last error", leaves_no_error, 2, ON_ANY_NEW_NODE,
     .settings = "CUSIM_MULTICAST=off"},
    {"fall-back: buffers past the cap", runs_out_of_objects, 3, ON_A_NEW_NODE,
     "TUTTI_MULTICAST_OBJECTS=3", .data = "TUTTI_MULTICAST_OBJECTS allows"},
    {"fall-back: buffers past the switch's slots", runs_out_of_objects, 3, ON_A_NEW_NODE,
     "CUSIM_MULTICAST_SLOTS=3", .data = "slots may be used up"},
    {"fall-back: none for many small buffers", small_buffers_share_an_object, 2, ON_A_NEW_NODE,
     .settings = "TUTTI_MULTICAST_OBJECTS=2"},
    {"fall-back: each call of set-up fails on rank 0", each_call_of_set_up_fails, 3, ON_A_NEW_NODE,
     SMALL " TUTTI_MULTICAST_OBJECTS=1", .data = &first},
    {"fall-back: each call of set-up fails on rank 1", each_call_of_set_up_fails, 3, ON_A_NEW_NODE,
     SMALL " TUTTI_MULTICAST_OBJECTS=1", .data = &last},
    {"fall-back: each call of a bind fails on rank 0", each_call_of_a_bind_fails, 2, ON_A_NEW_NODE,
     SMALL " TUTTI_MULTICAST_OBJECTS=2", .data = &first},
    {"fall-back: each call of a bind fails on rank 1", each_call_of_a_bind_fails, 2, ON_A_NEW_NODE,
     SMALL " TUTTI_MULTICAST_OBJECTS=2", .data = &last},
    {0},
};
