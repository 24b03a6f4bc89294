/* tutti_job_describe, and global ranks in messages. In a cluster, the ranks that look are on
   another node than those that they look for. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "observe/suite.h"
#include "support/fatal.h"
#include "support/worker.h"

enum { PATIENCE_MS = 60000, LOOK_MS = 20 };

static char shown[1 << 16];

static const char *look(int pid, tutti_job_format format) {
    CHECK_OK(tutti_job_describe(pid, format, shown, sizeof shown, NULL));
    return shown;
}

/* Looks until it shows all of these at once. */
#define AWAIT_JOB(pid, format, ...) await_job(pid, format, (const char *[]){__VA_ARGS__, NULL})

static void await_job(int pid, tutti_job_format format, const char *const *words) {
    for (int waited = 0;; waited += LOOK_MS) {
        const char *const *missing = words;
        for (look(pid, format); *missing && strstr(shown, *missing);)
            missing++;
        if (!*missing)
            return;
        CHECK_THAT(waited < PATIENCE_MS, "no \"%s\" in:\n%s", *missing, shown);
        clock_sleep_ms(LOOK_MS);
    }
}

static struct rank join_named(struct rank *rank, int color, int key, const char *name) {
    struct rank subset = rank_subset(rank, color, key);
    tutti_config config = rank_config();
    config.name = name;
    CHECK_OK(rank_try_join(&subset, &config));
    return subset;
}

static void sum(struct rank *rank) {
    batch_run(rank, &(struct call){ALLREDUCE, 4, .type = TUTTI_I32}, 1);
}

/* Making a batch takes all ranks, so that comes before one is late. */
static void sum_late(struct rank *ranks, int count, void (*be_late)(int), int pid) {
    struct batch *batches[2];
    for (int i = 0; i < count; i++)
        batches[i] = batch_create(&ranks[i], memory_plain(ranks[i].device),
                                  &(struct call){ALLREDUCE, 4 + (size_t)i, .type = TUTTI_I32}, 1);
    if (be_late)
        be_late(pid);
    for (int i = 0; i < count; i++)
        batch_issue_all(batches[i], ranks[i].stream);
    for (int i = 0; i < count; i++)
        batch_finish(batches[i]);
}

static void await_the_mesh(int pid) {
    AWAIT_JOB(pid, TUTTI_JOB_JSON,
              "\"at_fault\": [3], \"deadlock\": [], \"ranks\": [{\"rank\": 3, ",
              "\"call 2, allreduce(5 x i32, sum) on \\u0022columns\\u0022\", \"waits_for\": [2]");
    AWAIT_JOB(pid, TUTTI_JOB_TEXT, "  held up by rank 3\n",
              "running; last made call 1, allreduce(4 x i32, sum) on \"columns\"\n",
              " s for rank 3 in call 2, allreduce(5 x i32, sum) on \"columns\"\n",
              " s for rank 3 in call 2, allreduce(4 x i32, sum) on ");
    AWAIT_JOB(pid, TUTTI_JOB_PROMETHEUS, "rank=\"0\"} 0\n", "call=\"allreduce\"} ");
}

/* Rank 0 waits for rank 2, which only waits too. The rows are splits, and the columns are not. */
static void a_sleeper_in_a_mesh(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    struct rank mesh[] = {rank_split(rank, rank->index / 2, -rank->index),
                          join_named(rank, rank->index % 2, 0, "columns")};
    sum(&mesh[0]);
    sum(&mesh[1]);
    sum_late(mesh, 2, rank->index == 3 ? await_the_mesh : NULL, pid);
    rank_leave(&mesh[0]);
    rank_leave(&mesh[1]);
}

/* Whether the rank tops the list, by more than the ranks' starts could explain. */
static bool is_first(int rank) {
    static const char key[] = "\"kept_waiting_ms\": ";
    char start[64];
    snprintf(start, sizeof start, "\"ranks\": [{\"rank\": %d, ", rank);
    const char *first = strstr(look(getpid(), TUTTI_JOB_JSON), start);
    return first && strtol(strstr(first, key) + strlen(key), NULL, 10) > 500;
}

static void pass_on_by_requests(const struct rank *rank) {
    int mine = 0, got;
    tutti_request *request;
    const tutti_transfer transfers[] = {
        {&mine, 1, TUTTI_I32, (rank->index + 1) % rank->size, .sends = true},
        {&got, 1, TUTTI_I32, .peer = (rank->index + rank->size - 1) % rank->size}};
    CHECK_OK(tutti_request_start(rank->comm, transfers, 2, NULL, NULL, &request));
    CHECK_OK(tutti_request_wait(request));
    tutti_request_destroy(request);
}

/* No single wait is slow. The ranks agree to stop outside the library, and seldom. */
static void a_straggler(struct rank *rank) {
    enum { STRAGGLER = 2, STEPS = 50 };
    struct rank mesh[] = {rank_split(rank, rank->index / 2, 0),
                          rank_split(rank, rank->index % 2, 0)};
    do {
        for (int step = 0, value = 0; step < STEPS; step++) {
            if (rank->index == STRAGGLER)
                clock_sleep_ms(4);
            for (int i = 0; i < 2; i++)
                if (rank->data)
                    pass_on_by_requests(&mesh[i]);
                else
                    CHECK_OK(tutti_allreduce(mesh[i].comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM,
                                             NULL));
        }
    } while (!rank_any(rank, rank->index == 0 && is_first(STRAGGLER)));
    rank_leave(&mesh[0]);
    rank_leave(&mesh[1]);
}

/* Rank 1 waits for the cycle, and is no part of it. */
static void a_deadlock_between_communicators(struct rank *rank) {
    static const int awaited[] = {2, 0, 0};
    struct rank other = rank_split(rank, 0, 0);
    tutti_comm *comm = rank->index == 2 ? other.comm : rank->comm;
    int value;
    if (rank->index < 3) {
        CHECK_STATUS(tutti_recv(comm, &value, 1, TUTTI_I32, awaited[rank->index], NULL),
                     TUTTI_ERR_ABORTED);
    } else {
        AWAIT_JOB(getpid(), TUTTI_JOB_JSON, "\"at_fault\": [], \"deadlock\": [0, 2], ",
                  "\"recv(1 x i32, peer 0)\", \"waits_for\": [0]");
        AWAIT_JOB(getpid(), TUTTI_JOB_TEXT, "  deadlock: ranks 0,2 wait for each other\n");
        tutti_comm_abort(rank->comm);
        tutti_comm_abort(other.comm);
        AWAIT_JOB(getpid(), TUTTI_JOB_JSON, "rank 3 aborted the communicator\", \"at_fault\": [3]");
    }
    rank_barrier(rank);
    rank_leave(&other);
}

/* It was waiting when it stopped, and its summary still says so. */
static void a_stopped_rank(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    int value = 0;
    if (rank->index == 3) {
        AWAIT_JOB(getpid(), TUTTI_JOB_TEXT, "  held up by rank 3\n");
        CHECK(kill(pid, SIGSTOP) == 0);
        AWAIT_JOB(getpid(), TUTTI_JOB_TEXT, "  held up by rank 0\n",
                  "  stopped in recv(1 x i32, peer 3)\n");
        CHECK(kill(pid, SIGCONT) == 0);
        CHECK_OK(tutti_send(rank->comm, &value, 1, TUTTI_I32, 0, NULL));
    } else {
        CHECK_OK(tutti_recv(rank->comm, &value, 1, TUTTI_I32, (rank->index + 3) % 4, NULL));
    }
    if (rank->index < 2)
        CHECK_OK(tutti_send(rank->comm, &value, 1, TUTTI_I32, rank->index + 1, NULL));
}

static void late_for_a_split(struct rank *rank) {
    tutti_comm *child;
    if (rank->index == 3)
        AWAIT_JOB(getpid(), TUTTI_JOB_TEXT, "  held up by rank 3\n", " s for rank 3 in a split\n");
    CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &child));
    tutti_comm_destroy(child);
}

static void a_job_that_is_being_created(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = rank_config();
    if (rank->index == 1) {
        AWAIT_JOB(getpid(), TUTTI_JOB_JSON, "{\"version\": 1, \"jobs\": []}\n");
        AWAIT_JOB(pid, TUTTI_JOB_TEXT, "job of 2 ranks\n  rank 0 (process ", ") is creating it\n");
    }
    CHECK_OK(tutti_comm_create(&id, rank->index, 2, TUTTI_HOST, &config, &rank->comm));
    CHECK_STATUS(tutti_job_describe(pid, (tutti_job_format)3, NULL, 0, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_job_describe(-1, TUTTI_JOB_JSON, NULL, 0, NULL), TUTTI_ERR_ARGUMENT);
}

static void expect_abort_by_rank_1(struct rank *subset, const char *ending) {
    if (subset->index == 1)
        tutti_comm_abort(subset->comm);
    CHECK_STATUS(await_failure(subset), TUTTI_ERR_ABORTED);
    const char *said = strstr(tutti_last_error(), "rank 1 aborted the communicator");
    CHECK_THAT(said && strcmp(said + strlen("rank 1 aborted the communicator"), ending) == 0,
               "it says: %s", tutti_last_error());
    rank_leave(subset);
}

static void global_ranks_in_messages(struct rank *rank) {
    static const char *const in_rows[] = {
        "", "; rank 1 is global rank 3; the communicator has global ranks 2-3"};
    static const char *const in_columns[] = {
        "; rank 1 is global rank 0; the communicator has global ranks 2,0",
        "; rank 1 is global rank 1; the communicator has global ranks 3,1"};
    struct rank row = rank_split(rank, rank->index / 2, 0);
    struct rank column = join_named(rank, rank->index % 2, -rank->index, "columns");
    expect_abort_by_rank_1(&column, in_columns[rank->index % 2]);
    rank_barrier(rank);
    rank_leave(rank); /* a split needs no parent for them */
    expect_abort_by_rank_1(&row, in_rows[rank->index / 2]);
}

/* The failed parent is larger, and still there. */
static void a_shrink_keeps_the_global_ranks(struct rank *rank) {
    const int gone = 1;
    struct rank survivors = rank_subset(rank, rank->index == gone, 0);
    if (rank->index == gone)
        tutti_comm_abort(rank->comm);
    CHECK_STATUS(await_failure(rank), TUTTI_ERR_ABORTED);
    CHECK_OK(tutti_comm_shrink(rank->comm, &gone, 1, NULL, &survivors.comm));
    if (rank->index == gone)
        return;
    if (rank->index == 3)
        AWAIT_JOB(getpid(), TUTTI_JOB_JSON, "\"size\": 3, ", "\"at_fault\": [3], ");
    CHECK_OK(tutti_barrier(survivors.comm, NULL));
    rank_barrier(&survivors);
    expect_abort_by_rank_1(&survivors,
                           "; rank 1 is global rank 2; the communicator has global ranks 0,2-3");
}

/* The ranks of one process are told apart, in their splits too. */
static void ranks_that_share_a_process(struct rank *rank) {
    const int devices[] = {TUTTI_HOST, TUTTI_HOST, TUTTI_HOST};
    tutti_comm *all, *rest;
    CHECK_OK(tutti_comm_create_local(devices, 3, NULL, &all));
    CHECK_OK(tutti_comm_shrink(all, &(int){0}, 1, NULL, &rest));
    tutti_request *request;
    int value;
    const tutti_transfer transfer = {&value, 1, TUTTI_I32, .peer = 1};
    CHECK_OK(tutti_request_start(tutti_comm_member(rest, 0), &transfer, 1, NULL, NULL, &request));
    CHECK_OK(tutti_request_set_timeout(request, PATIENCE_MS));
    AWAIT_JOB(getpid(), TUTTI_JOB_TEXT, " of 3 ranks on 1 node\n  held up by rank 2\n");
    tutti_comm_abort(tutti_comm_member(rest, 1));
    CHECK_STATUS(tutti_request_wait(request), TUTTI_ERR_ABORTED);
    CHECK_ERROR_SAYS("rank 1 is global rank 2");
    tutti_request_destroy(request);
    tutti_comm_destroy(rest);
    tutti_comm_destroy(all);
}

const struct test job_tests[] = {
    {"job with a sleeper in a mesh", a_sleeper_in_a_mesh, 4, .flags = OWN_COMM | LIGHT},
    {"job with a straggler", a_straggler, 4, .flags = HOST_ONLY | OWN_COMM | LIGHT},
    {"job with a straggler, by requests", a_straggler, 4, .flags = HOST_ONLY | OWN_COMM,
     .data = "requests"},
    {"job with a deadlock", a_deadlock_between_communicators, 4, .flags = HOST_ONLY | OWN_COMM},
    {"job with a stopped rank", a_stopped_rank, 4, .flags = HOST_ONLY | OWN_PROCESSES | LIGHT},
    {"job that waits in a split", late_for_a_split, 4, .flags = HOST_ONLY | OWN_COMM | LIGHT},
    {"job that is being created", a_job_that_is_being_created, 2,
     .flags = HOST_ONLY | NO_COMM | OWN_PROCESSES},
    {"job's ranks in messages", global_ranks_in_messages, 4, .flags = OWN_COMM},
    {"job after a shrink", a_shrink_keeps_the_global_ranks, 4,
     .flags = HOST_ONLY | OWN_COMM | LIGHT},
    {"job in one process", ranks_that_share_a_process, 1,
     .flags = HOST_ONLY | NO_COMM | OWN_PROCESSES},
    {0},
};
