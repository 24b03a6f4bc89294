/* Creation succeeds on all ranks or fails on all, and refuses what it can without waiting. */
#include <string.h>

#include "api/suite.h"

/* A failure must overwrite whatever the caller's variable held. */
static tutti_status try_create(const tutti_id *id, int rank, int size, int device,
                               const tutti_config *config) {
    tutti_comm *comm = (tutti_comm *)&comm;
    const tutti_status status = tutti_comm_create(id, rank, size, device, config, &comm);
    CHECK((status == TUTTI_OK) == (comm != NULL));
    tutti_comm_destroy(comm);
    return status;
}

/* No peer comes, and the timeout is the default: a call that waited would pass the deadline. */
static void refused_at_once(struct rank *rank) {
    const tutti_id id = rank_new_id(rank), blank = {0};
    const int device = rank->device;
    tutti_id noise;
    memset(&noise, 0x77, sizeof noise);

    CHECK_STATUS(tutti_comm_create(&id, 0, 2, device, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(try_create(NULL, 0, 2, device, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(try_create(&blank, 0, 2, device, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(try_create(&noise, 1, 2, device, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("tutti_id_create");
    CHECK_STATUS(try_create(&id, 0, 0, device, NULL), TUTTI_ERR_EMPTY_WORLD);
    CHECK_STATUS(try_create(&id, -1, 2, device, NULL), TUTTI_ERR_RANK);
    CHECK_STATUS(try_create(&id, 2, 2, device, NULL), TUTTI_ERR_RANK);
    CHECK_STATUS(try_create(&id, 0, INT32_MAX, device, NULL), TUTTI_ERR_UNSUPPORTED);
    CHECK_OK(try_create(&id, 0, 1, device, NULL));
}

static void many_ranks(struct rank *rank) {
    batch_finish(batch_create_random(rank, memory_plain(rank->device), 12, 2048));
    batch_run_sample(rank);
}

/* Each rank is a non-blocking creation of this process. */
static void too_many_ranks(struct rank *rank) {
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    tutti_comm *comms[TUTTI_MAX_NODE_RANKS + 1];
    const int size = LENGTH(comms);
    config.nonblocking = true;
    for (int i = 0; i < size; i++)
        CHECK(tutti_comm_create(&id, i, size, TUTTI_HOST, &config, &comms[i]) == TUTTI_IN_PROGRESS);
    for (int i = 0; i < size; i++) {
        CHECK_STATUS(tutti_comm_wait(comms[i]), TUTTI_ERR_UNSUPPORTED);
        CHECK_ERROR_SAYS("%d ranks per node", TUTTI_MAX_NODE_RANKS);
        tutti_comm_destroy(comms[i]);
    }
}

static void bad_configs(struct rank *rank) {
    static const struct {
        tutti_config config;
        tutti_status status;
        const char *words;
    } rows[] = {
        {{.size = 0}, TUTTI_ERR_ARGUMENT, "config.size"},
        {{.size = sizeof(size_t)}, TUTTI_ERR_ARGUMENT, "config.size"},
        {{sizeof(tutti_config), .timeout_ms = -1}, TUTTI_ERR_ARGUMENT, "timeout_ms"},
        {{sizeof(tutti_config), .max_blocks = -1}, TUTTI_ERR_ARGUMENT, "max_blocks"},
        {{sizeof(tutti_config), .transports = "pigeon"}, TUTTI_ERR_ARGUMENT, "pigeon"},
    };
    const tutti_config good = rank_config();
    for (size_t i = 0; i < LENGTH(rows); i++) {
        CHECK_STATUS(rank_try_join(rank, rank->index == 1 ? &rows[i].config : &good),
                     rows[i].status);
        CHECK_ERROR_SAYS("%s", rows[i].words);
    }
}

static void no_such_device(struct rank *rank) {
    static const int devices[] = {1000, INT32_MAX, -3};
    const tutti_config config = rank_config();
    for (size_t i = 0; i < LENGTH(devices); i++) {
        tutti_id id = rank_new_id(rank);
        CHECK_STATUS(try_create(&id, rank->index, rank->size, devices[i], &config),
                     TUTTI_ERR_NO_DEVICE);
        id = rank_new_id(rank);
        CHECK_STATUS(try_create(&id, rank->index, rank->size,
                                rank->index == 2 ? devices[i] : rank->device, &config),
                     TUTTI_ERR_NO_DEVICE);
        CHECK_ERROR_SAYS("rank 2");
    }
}

static void a_rank_is_missing(struct rank *rank) {
    const int missing = *(const int *)rank->data;
    const tutti_id id = rank_new_id(rank);
    tutti_config config = rank_config();
    config.timeout_ms = 200;
    if (rank->index == missing)
        return;
    CHECK_STATUS(try_create(&id, rank->index, rank->size, rank->device, &config),
                 TUTTI_ERR_TIMEOUT);
    CHECK_ERROR_SAYS("rank %d did not arrive", missing);
}

/* What the last of three ranks claims. */
static const struct claim {
    int rank, size;
    const char *words;
} rank_1_again = {1, 3, "rank 1"}, rank_0_again = {0, 3, "rank 0"},
  larger_world = {2, 4, "4 ranks"};

static void a_false_claim(struct rank *rank) {
    const struct claim *claim = rank->data, honest = {rank->index, rank->size, NULL};
    const struct claim *own = rank->index == 2 ? claim : &honest;
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = rank_config();
    CHECK_STATUS(try_create(&id, own->rank, own->size, rank->device, &config), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("%s", claim->words);
}

static void host_against_gpu(struct rank *rank) {
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = rank_config();
    const int device = rank->index == 1 ? TUTTI_HOST : rank->device;
    CHECK_STATUS(try_create(&id, rank->index, rank->size, device, &config), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 1");
}

static tutti_status never_meet(void *context, const void *mine, void *all, size_t bytes,
                               int64_t timeout_ms) {
    CHECK(timeout_ms == rank_config().timeout_ms);
    return TUTTI_ERR_TIMEOUT;
}

static void callers_own_bootstrap(struct rank *rank) {
    const int device = rank->device == TUTTI_HOST ? TUTTI_HOST : TUTTI_ANY_GPU;
    const tutti_config config = rank_config();
    const tutti_bootstrap good = rank_bootstrap(rank);
    tutti_bootstrap bad = good;
    tutti_comm **comm = &rank->comm;

    CHECK_STATUS(tutti_comm_create_bootstrap(NULL, device, &config, comm), TUTTI_ERR_ARGUMENT);
    bad.allgather = NULL;
    CHECK_STATUS(tutti_comm_create_bootstrap(&bad, device, &config, comm), TUTTI_ERR_ARGUMENT);
    bad.allgather = never_meet;
    CHECK_STATUS(tutti_comm_create_bootstrap(&bad, device, &config, comm), TUTTI_ERR_TIMEOUT);
    bad.size = 0;
    CHECK_STATUS(tutti_comm_create_bootstrap(&bad, device, &config, comm), TUTTI_ERR_ARGUMENT);

    CHECK_OK(tutti_comm_create_bootstrap(&good, device, &config, comm));
    CHECK(tutti_comm_device(rank->comm) == rank->device);
    batch_run_sample(rank);
}

static const int first = 0, second = 1;

const struct test creation_tests[] = {
    {"creation refused at once", refused_at_once, 1, .flags = NO_COMM},
    {"a bad config on one rank", bad_configs, 3, .flags = NO_COMM},
    {"no such device", no_such_device, 3, .flags = NO_COMM},
    {"rank 0 is missing", a_rank_is_missing, 3, NO_COMM, .data = &first},
    {"rank 1 is missing", a_rank_is_missing, 2, NO_COMM, .data = &second},
    {"two claim rank 0", a_false_claim, 3, NO_COMM, .data = &rank_0_again},
    {"two claim rank 1", a_false_claim, 3, NO_COMM, .data = &rank_1_again},
    {"differing sizes", a_false_claim, 3, HOST_ONLY | NO_COMM, .data = &larger_world},
    {"host against GPU", host_against_gpu, 3, .flags = GPU_ONLY | NO_COMM},
    {"the caller's own bootstrap", callers_own_bootstrap, 3, .flags = NO_COMM},
    {"too many ranks", too_many_ranks, 1, .flags = HOST_ONLY | NO_COMM},
    {"as many ranks as a word has bits", many_ranks, 64, .flags = HOST_ONLY | OWN_PROCESSES},
    {0},
};
