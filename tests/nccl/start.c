/* When NCCL is started, with what, and how a start fails. */
#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tutti/transport.h>

#include "nccl/suite.h"
#include "support/clock.h"
#include "support/test_clock.h"

static void not_started_unless_used(struct rank *rank) {
    rank_join(rank);
    batch_run_sample(rank);
    CHECK(!dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD));
}

static void hide_other_gpus(struct rank *rank) {
    CHECK(setenv("CUDA_VISIBLE_DEVICES", (char[]){(char)('0' + rank->index), 0}, 1) == 0);
}

static tutti_status open_idle(void *opened, const tutti_services *services, void **state) {
    *(bool *)opened = true;
    return TUTTI_OK;
}

static tutti_status submit_nothing(void *state, const tutti_batch *batch) {
    return TUTTI_ERR_BACKEND;
}

static void yields_to_the_callers_own(struct rank *rank) {
    bool opened = false;
    const tutti_bootstrap bootstrap = rank_bootstrap(rank);
    const tutti_transport own = {TUTTI_TRANSPORT_INIT,    .flags = TUTTI_TRANSPORT_GPU,
                                 .name = "own",           .context = &opened,
                                 .open = open_idle,       .close = free,
                                 .submit = submit_nothing};
    CHECK_OK(tutti_comm_create_with_transport(&bootstrap, &own, rank->device, NULL, &rank->comm));
    CHECK(opened && nccl_double()->made == 0);
}

static void serves(struct rank *rank) {
    rank_join(rank);
    CHECK(nccl_double()->made > 0 && !getenv("NCCL_GRAPH_REGISTER"));
    batch_run_sample(rank);
    rank_leave(rank);
    nccl_double_await(&nccl_double()->destroyed);
    CHECK(nccl_double()->aborted == 0);
}

static void the_oldest_version(struct rank *rank) {
    nccl_double()->version = 21903;
    serves(rank);
}

static void a_folder_as_typed(struct rank *rank) {
    char path[4096], typed[sizeof path + 8];
    Dl_info library;
    CHECK(dladdr(nccl_double(), &library) && realpath(library.dli_fname, path));
    snprintf(typed, sizeof typed, " '%s/' ", dirname(path));
    CHECK(setenv("TUTTI_NCCL_LIBRARY", typed, 1) == 0);
    serves(rank);
}

static void max_blocks_reaches_it(struct rank *rank) {
    tutti_config config = rank_config();
    config.max_blocks = 3;
    CHECK_OK(rank_try_join(rank, &config));
    CHECK(nccl_double()->max_ctas == 3);
}

/* Only the one for labels is held to a few CTAs. */
static void it_makes_what_it_needs(struct rank *rank) {
    rank_join(rank);
    batch_run_sample(rank);
    CHECK(nccl_double()->made == (rank->size == 1 ? 1 : 3));
    CHECK(nccl_double()->limited == (rank->size > 1));
}

static bool nccl_reduces(struct rank *rank, tutti_type type, tutti_op op) {
    const int with_its_check = nccl_double()->reductions + 1;
    batch_run(rank, &(struct call){ALLREDUCE, 1000, type, .op = op}, 1);
    return nccl_double()->reductions > with_its_check;
}

static void what_it_lacks_is_composed(struct rank *rank) {
    const bool deterministic = getenv("TUTTI_DETERMINISTIC");
    rank_join(rank);
    CHECK(nccl_reduces(rank, TUTTI_I64, TUTTI_MIN));
    CHECK(nccl_reduces(rank, TUTTI_I32, TUTTI_MAXIMUM));
    CHECK(!nccl_reduces(rank, TUTTI_F32, TUTTI_MAXIMUM));
    CHECK(nccl_reduces(rank, TUTTI_BF16, TUTTI_SUM) == !deterministic);
    CHECK(nccl_reduces(rank, TUTTI_F32, TUTTI_AVG) == !deterministic);
    CHECK(!nccl_reduces(rank, TUTTI_I16, TUTTI_SUM));
    CHECK(!nccl_reduces(rank, TUTTI_U32, TUTTI_BXOR));
    CHECK(!nccl_reduces(rank, TUTTI_I32, TUTTI_AVG));
    CHECK(!nccl_reduces(rank, TUTTI_F8E4M3, TUTTI_SUM));
}

/* What rank 1 alone has, and what every rank must then be told. */
struct obstacle {
    const char *library, *words;
    int version;
    enum nccl_fault fault;
};

static void refused(struct rank *rank) {
    const struct obstacle *obstacle = rank->data;
    const tutti_config config = rank_config();
    if (rank->index == 1) {
        nccl_double()->version = obstacle->version;
        nccl_double()->fault = obstacle->fault;
        CHECK(!obstacle->library || setenv("TUTTI_NCCL_LIBRARY", obstacle->library, 1) == 0);
    }
    CHECK_STATUS(rank_try_join(rank, &config), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("%s", obstacle->words);
    if (nccl_double()->made > 0)
        nccl_double_await(&nccl_double()->aborted);
}

static tutti_status join_through(struct rank *rank, const char *transport) {
    tutti_config config = rank_config();
    config.transports = transport;
    const tutti_status status = rank_try_join(rank, &config);
    rank_leave(rank);
    return status;
}

static void avoids_a_broken_link(struct rank *rank) {
    CHECK_STATUS(join_through(rank, "cuda_ipc"), TUTTI_ERR_UNSUPPORTED);
    CHECK_OK(join_through(rank, "nccl"));
    CHECK(nccl_double()->uses_p2p == -1 && !getenv("NCCL_P2P_DISABLE"));
    nccl_double_await(&nccl_double()->destroyed);
}

static void too_late_to_avoid_a_broken_link(struct rank *rank) {
    CHECK_OK(join_through(rank, "nccl"));
    CHECK(nccl_double()->uses_p2p == 1);
    CHECK_STATUS(join_through(rank, "cuda_ipc"), TUTTI_ERR_UNSUPPORTED);
    CHECK_STATUS(join_through(rank, "nccl"), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("NCCL_P2P_DISABLE=1");
    nccl_double_await(&nccl_double()->aborted);
}

static atomic_bool has_ended;

/* The earlier steps have ended by then, so it is NCCL's start that times out. */
static void *expire_the_start(void *rank) {
    while (nccl_double()->made == 0)
        clock_sleep_ms(1);
    for (rank_helper_barrier(rank); !has_ended; clock_sleep_ms(500))
        test_clock_skip(PAST_THE_TIMEOUT_MS);
    return NULL;
}

static void a_start_has_a_deadline(struct rank *rank) {
    const tutti_config config = rank_config();
    nccl_double()->fault = rank->index == 1 ? NCCL_INIT_HANGS : NCCL_WORKS;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, expire_the_start, rank) == 0);
    const tutti_status status = rank_try_join(rank, &config);
    has_ended = true;
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(rank_any(rank, status == TUTTI_ERR_TIMEOUT) && !rank->comm);
    nccl_double_await(&nccl_double()->aborted);
}

static void a_start_is_aborted(struct rank *rank) {
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    tutti_comm *comm = NULL;
    config.nonblocking = true;
    nccl_double()->fault = NCCL_INIT_HANGS;
    CHECK(tutti_comm_create(&id, rank->index, rank->size, rank->device, &config, &comm) ==
          TUTTI_IN_PROGRESS);
    while (nccl_double()->made == 0)
        clock_sleep_ms(1);
    rank_barrier(rank);
    if (rank->index == 1)
        tutti_comm_abort(comm);
    CHECK_STATUS(tutti_comm_wait(comm), TUTTI_ERR_ABORTED);
    tutti_comm_destroy(comm);
    nccl_double_await(&nccl_double()->aborted);
}

static const struct obstacle missing = {"/nowhere/libnccl.so.2", .words = "TUTTI_NCCL_LIBRARY"},
                             another = {"libm.so.6", .words = "libm.so.6 is not NCCL"},
                             too_old = {NULL, .words = "is NCCL 2.18.5", .version = 21805},
                             unequal = {NULL, .words = "rank 1 has 2.27.3", .version = 22703},
                             no_network = {NULL, .words = "no interface", .fault = NCCL_INIT_FAILS},
                             no_link = {NULL, .words = "refused a connection",
                                        .fault = NCCL_CALL_FAILS},
                             shared_gpu = {NULL, .words = "the same GPU"};

const struct test start_tests[] = {
    {"it is not loaded unless it is used", not_started_unless_used, 2, .flags = ALONE},
    {"it serves where peers' GPUs are hidden", serves, 2, ALONE, .prepare = hide_other_gpus},
    {"the caller's own transport comes first", yields_to_the_callers_own, 2, ALONE,
     .prepare = hide_other_gpus},
    {"it serves when NCCL_COMM_BLOCKING is 0", serves, 2, ALONE,
     .settings = FORCED " NCCL_COMM_BLOCKING=0"},
    {"version 2.19 serves", the_oldest_version, 2, ALONE, .settings = FORCED},
    {"the library may be named by its folder", a_folder_as_typed, 1, ALONE, .settings = FORCED},
    {"max_blocks reaches it", max_blocks_reaches_it, 2, ALONE, .settings = FORCED},
    {"it makes what it needs", it_makes_what_it_needs, 1, ALONE, .settings = FORCED},
    {"it makes what it needs", it_makes_what_it_needs, 2, ALONE, .settings = FORCED},
    {"what it lacks is composed", what_it_lacks_is_composed, 3, ALONE, .settings = FORCED},
    {"deterministic float reductions are composed", what_it_lacks_is_composed, 3, ALONE,
     .settings = FORCED " TUTTI_DETERMINISTIC=on"},
    {"a missing library", refused, 2, ALONE, .settings = FORCED, .data = &missing},
    {"another library", refused, 2, ALONE, .settings = FORCED, .data = &another},
    {"version 2.18", refused, 2, ALONE, .settings = FORCED, .data = &too_old},
    {"unequal versions", refused, 2, ALONE, .settings = FORCED, .data = &unequal},
    {"a start that fails on one rank", refused, 3, ALONE, .settings = FORCED, .data = &no_network},
    {"a first call that fails on one rank", refused, 3, ALONE, .settings = FORCED,
     .data = &no_link},
    {"ranks that share a GPU", refused, 2, ALONE, .settings = FORCED " CUSIM_DEVICES=1",
     .data = &shared_gpu},
    {"it avoids a broken link", avoids_a_broken_link, 2, ALONE,
     .settings = "CUSIM_LOSE_PEER_WRITES=1"},
    {"it is refused if it is set to use a broken link", too_late_to_avoid_a_broken_link, 2, ALONE,
     .settings = "CUSIM_LOSE_PEER_WRITES=1"},
    {"it serves GPUs that have only the local kernels", serves, 2, ALONE,
     .settings = "CUSIM_NO_CODE_FOR=ipc_"},
    {"a start has a deadline", a_start_has_a_deadline, 2, ALONE, .settings = FORCED},
    {"a start is aborted", a_start_is_aborted, 2, ALONE, .settings = FORCED},
    {0},
};
