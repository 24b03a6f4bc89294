/* The main loop of a rank process. */
#include "support/worker.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/cluster.h"
#include "support/gpu.h"
#include "support/random.h"

static int parent_socket = -1;
static struct report report;

static void set_report(enum outcome outcome, const char *text) {
    report.outcome = outcome;
    snprintf(report.text, sizeof report.text, "%s", text);
}

static bool send_report(void) {
    return send(parent_socket, &report, sizeof report, MSG_NOSIGNAL) == sizeof report;
}

void worker_fail(const char *text) {
    set_report(OUTCOME_FAILED, text);
    if (!send_report())
        fprintf(stderr, "%s\n", text);
    /* A process that exits while its kernels spin can take an MPS server down with it. */
    rank_abort_comms();
    _exit(EXIT_FAILURE);
}

void worker_skip(const char *reason) {
    set_report(OUTCOME_SKIPPED, reason);
}

void worker_announce_death(void) {
    set_report(OUTCOME_DYING, "");
    CHECK(send_report());
}

void worker_die(void) {
    worker_announce_death();
    for (;;)
        kill(getpid(), SIGKILL);
}

/* Unsetting brings back what the whole run was given. */
static void apply_settings(const char *settings, bool set) {
    static const char *earlier[16];
    const char **kept = earlier;
    char copy[512], *rest = copy;
    if (!settings)
        return;
    CHECK(snprintf(copy, sizeof copy, "%s", settings) < (int)sizeof copy);
    for (char *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        CHECK(value && kept < earlier + LENGTH(earlier));
        *kept = set ? getenv(name) : *kept;
        const char *next = set ? value : *kept;
        kept++;
        CHECK((next ? setenv(name, next, 1) : unsetenv(name)) == 0);
    }
}

static bool open_device(struct rank *rank) {
    if (options.platform == PLATFORM_HOST || rank->device != TUTTI_HOST)
        return true;
    const char *problem = gpu_open(rank->index, &rank->device);
    if (problem) {
        CHECK_THAT(options.platform != PLATFORM_SIM, "no simulated GPU: %s", problem);
        set_report(OUTCOME_NO_GPU, problem);
        return false;
    }
    rank->stream = gpu_stream_create();
    return true;
}

static void run_test(struct rank *rank, const struct command *command) {
    const struct test *test = command->test;
    rank->size = command->size;
    rank->data = test->data;
    rank->shared_random = command->seed;
    rank->own_random = random_derive(command->seed, (uint64_t)rank->index);

    rank->nodes = test->nodes;
    if (test->nodes)
        cluster_enter_listed(test->nodes, rank->index);
    if (test->prepare)
        test->prepare(rank);
    if (report.outcome != OUTCOME_PASSED || !open_device(rank))
        return;
    if (!rank->comm && !(test->flags & NO_COMM))
        rank_join(rank);
    test->body(rank);
}

/* NCCL goes by the host's name and boot id, which the cluster's nodes share. */
static void name_nccl_host(int index) {
    char name[32];
    snprintf(name, sizeof name, "host%d",
             options.nccl_hosts ? index % options.nccl_hosts : cluster_node_of(index));
    if (options.nccl_hosts || cluster_ranks() > 0)
        CHECK(setenv("NCCL_HOSTID", name, 1) == 0);
}

void worker_main(int index, int socket, struct sync_area *sync_area) {
    struct rank rank = {.index = index, .device = TUTTI_HOST, .sync_area = sync_area};
    parent_socket = socket;
    const char *settings = NULL;
    name_nccl_host(index);
    for (struct command command; recv(socket, &command, sizeof command, 0) == sizeof command;) {
        command.test =
            (const void *)((uintptr_t)command.test + (uintptr_t)&options - command.options_address);
        set_report(OUTCOME_PASSED, "");
        /* First, since the threads that end a failed communicator may read the environment. */
        if (!command.keep_comm)
            rank_leave(&rank);
        apply_settings(settings, false);
        apply_settings(settings = command.test->settings, true);
        run_test(&rank, &command);
        send_report();
    }
    rank_leave(&rank);
    if (rank.device != TUTTI_HOST) {
        gpu_stream_destroy(rank.stream);
        gpu_close();
    }
    exit(EXIT_SUCCESS);
}
