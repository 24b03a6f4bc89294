/* The functions that only answer questions. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "api/suite.h"

static void names_and_sizes(struct rank *rank) {
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", TUTTI_VERSION_MAJOR, TUTTI_VERSION_MINOR,
             TUTTI_VERSION_PATCH);
    CHECK(strcmp(tutti_version(), version) == 0);

    CHECK(strcmp(tutti_status_name(TUTTI_ERR_RANK), "TUTTI_ERR_RANK") == 0);
    CHECK(tutti_status_name((tutti_status)999) != NULL);
    for (tutti_status status = TUTTI_OK; status <= TUTTI_ERR_BACKEND; status++)
        CHECK(tutti_status_is_fatal(status) == (status >= TUTTI_ERR_MISMATCH));

    static const size_t sizes[TYPE_COUNT + 1] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1, 0};
    for (int type = 0; type <= TYPE_COUNT; type++) {
        CHECK(tutti_type_size((tutti_type)type) == sizes[type]);
        CHECK((tutti_type_name((tutti_type)type) != NULL) == (type < TYPE_COUNT));
    }
    for (tutti_op op = -1; op <= OP_COUNT; op++)
        CHECK((tutti_op_name(op) != NULL) == (op >= 0 && op < OP_COUNT));
}

static void null_handle(struct rank *rank) {
    CHECK(tutti_comm_rank(NULL) == -1);
    CHECK(tutti_comm_size(NULL) == 0);
    CHECK(tutti_comm_device(NULL) == TUTTI_HOST);
    CHECK_STATUS(tutti_comm_status(NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_wait(NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_id_create(NULL), TUTTI_ERR_ARGUMENT);
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++)
        CHECK_STATUS(call_issue(&(struct call){.collective = id}, rank, NULL, NULL, NULL),
                     TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_memory(NULL, NULL, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_comm_split(NULL, 0, 0, NULL, &rank->comm), TUTTI_ERR_ARGUMENT);
    tutti_comm_abort(NULL);
    tutti_comm_destroy(NULL);
}

static void *fail_in_a_new_thread(void *unused) {
    CHECK(strcmp(tutti_last_error(), "") == 0);
    CHECK_STATUS(tutti_comm_wait(NULL), TUTTI_ERR_ARGUMENT);
    return unused;
}

static void last_error_is_per_thread(struct rank *rank) {
    pthread_t thread = 0;
    CHECK_STATUS(tutti_id_create(NULL), TUTTI_ERR_ARGUMENT);
    CHECK(pthread_create(&thread, NULL, fail_in_a_new_thread, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    batch_run_sample(rank);
    CHECK_ERROR_SAYS("tutti_id_create");
}

static void description(struct rank *rank) {
    char whole[4096], cut[12];
    CHECK(tutti_comm_rank(rank->comm) == rank->index);
    CHECK(tutti_comm_size(rank->comm) == rank->size);
    CHECK(tutti_comm_device(rank->comm) == rank->device);

    const size_t length = tutti_comm_describe(rank->comm, whole, sizeof whole);
    CHECK(length == strlen(whole) && length == tutti_comm_describe(rank->comm, NULL, 0));
    CHECK(strstr(whole, rank->device == TUTTI_HOST ? "shm" : "cuda_ipc"));
    for (int i = 0; i <= ALLTOALLV; i++)
        CHECK(strstr(whole, collective_specs[i].name));

    memset(cut, '#', sizeof cut);
    CHECK(tutti_comm_describe(rank->comm, cut, 8) == length);
    CHECK(strlen(cut) == 7 && memcmp(cut, whole, 7) == 0 && cut[8] == '#');
}

/* The conformance suite counts on this to reach each algorithm. */
static void algorithms(struct rank *rank) {
    char text[4096];
    tutti_comm_describe(rank->comm, text, sizeof text);
    CHECK_THAT((strstr(text, "allreduce of any size") != NULL) == *(const bool *)rank->data &&
                   strstr(text, "pipelined"),
               "%s", text);
}

static const bool one = true, several = false;

const struct test query_tests[] = {
    {"names and sizes", names_and_sizes, 1, .flags = HOST_ONLY | NO_COMM},
    {"a NULL handle", null_handle, 1, .flags = HOST_ONLY | NO_COMM},
    {"the pipelined algorithm can be forced", algorithms, 3, .settings = PIPELINED, .data = &one},
    {"small calls have their own algorithm", algorithms, 3, .data = &several},
    {"the last error is per thread", last_error_is_per_thread, .ranks = 3},
    {"a communicator describes itself", description, .ranks = 3},
    {0},
};
