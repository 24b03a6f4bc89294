/* A rank of the chaos test. It goes through the script as a training job would: after any failure
   it shrinks, agrees with the others on the step, and goes on. One that is no founder first waits
   for a grow. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "chaos/chaos.h"
#include "support/cluster.h"
#include "support/gpu.h"

enum { MOST_RECOVERIES = 8 };

static struct results *results;
static struct rank_result *result;

/* The kernel sends the signal, wherever the rank is by then. */
static void arm(const struct worker *worker, int step) {
    static bool is_armed[2];
    for (int i = 0; i < 2; i++) {
        const struct fault *fault = &worker->script->faults[i];
        if (is_armed[i] || fault->victim != worker->index || fault->step != step ||
            fault->kind > STOP)
            continue;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
                                 .sigev_signo = fault->kind == KILL ? SIGKILL : SIGSTOP};
        const struct itimerspec delay = {.it_value.tv_nsec = fault->delay_us * 1000};
        timer_t timer;
        is_armed[i] = true;
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
              timer_settime(timer, 0, &delay, NULL) == 0);
    }
}

static bool failed(tutti_status status) {
    if (status != TUTTI_OK)
        snprintf(result->error, sizeof result->error, "%s: %s", tutti_status_name(status),
                 tutti_last_error());
    CHECK_THAT(status == TUTTI_OK || tutti_status_is_fatal(status), "refused: %s", result->error);
    return status != TUTTI_OK;
}

/* Learns who is in a new communicator, and the first step that any of them has still to do. */
static tutti_status gather_members(struct worker *worker) {
    int32_t all[MOST_RANKS];
    unsigned members = 0;
    const int32_t mine = (result->step * 2 + (result->recoveries > 0)) * MOST_RANKS + worker->index;
    const tutti_status status = step_gather(worker, mine, all);
    if (status != TUTTI_OK)
        return status;
    worker->size = tutti_comm_size(worker->comm);
    CHECK(all[tutti_comm_rank(worker->comm)] == mine);
    for (int rank = 0; rank < worker->size; rank++) {
        const int step = all[rank] / MOST_RANKS / 2;
        worker->members[rank] = all[rank] % MOST_RANKS;
        worker->has_recovered |= all[rank] / MOST_RANKS % 2;
        CHECK_THAT(step > 0 && members >> worker->members[rank] == 0, "the order has changed");
        members |= 1U << worker->members[rank];
        result->step = step < result->step ? step : result->step;
    }
    const int slot = atomic_fetch_add(&results->comm_count, 1);
    if (slot < MOST_COMMS)
        results->comms[slot] = (struct seen_comm){members, worker->has_grown};
    return TUTTI_OK;
}

static tutti_status shrink(struct worker *worker, const int *list, int count) {
    tutti_comm *successor;
    const tutti_status status = tutti_comm_shrink(worker->comm, list, count, NULL, &successor);
    CHECK(status == TUTTI_OK || !successor);
    if (status == TUTTI_OK) {
        tutti_comm_destroy(worker->comm);
        worker->comm = successor;
    }
    return status;
}

/* Nodes that disagree on a list may never meet, so only one node has one here. */
static tutti_status shrink_as_planned(struct worker *worker) {
    const int detail = worker->script->step[result->step].detail;
    const int listed = detail / 2 % worker->size;
    const tutti_status status = shrink(worker, &listed, detail % 2 && cluster_ranks() == 0);
    result->step += status == TUTTI_OK;
    return status == TUTTI_OK && worker->comm ? gather_members(worker) : status;
}

/* A rank that had a list when this one had none tries again without. */
static bool recover(struct worker *worker) {
    result->action = RECOVER;
    while (result->recoveries++ < MOST_RECOVERIES) {
        tutti_comm_abort(worker->comm);
        arm(worker, -1);
        const tutti_status status = shrink(worker, NULL, 0);
        if (failed(status) && status != TUTTI_ERR_MISMATCH)
            return false;
        if (status == TUTTI_OK && !failed(gather_members(worker)))
            return true;
    }
    return false;
}

static int64_t timeout_ms(bool is_short) {
    static const int short_ms[] = {
        [PLATFORM_HOST] = 300, [PLATFORM_CUDA] = 2000, [PLATFORM_SIM] = 1000};
    return is_short ? short_ms[options.platform] * (cluster_ranks() > 0 ? INT64_C(2) : 1)
                    : rank_config().timeout_ms;
}

/* Whether one of `ranks` has other settings in that step, which connects them. */
static bool settings_differ(const struct script *script, int step, unsigned ranks) {
    const struct fault *fault = &script->faults[0];
    return fault->kind == MISMATCH && fault->step == step && ranks >> fault->victim & 1;
}

/* A new rank that has died is only late, so a grow always has the short timeout. */
static tutti_config config_for(const struct worker *worker, int step) {
    tutti_config config = rank_config();
    config.timeout_ms = timeout_ms(step > 0 || worker->script->has_short_timeout);
    config.deterministic = settings_differ(worker->script, step, 1U << worker->index);
    return config;
}

static tutti_status create(struct worker *worker) {
    const int size = worker->script->founders;
    const tutti_config config = config_for(worker, 0);
    arm(worker, 0);
    const tutti_status status = tutti_comm_create(&results->id, worker->index, size, worker->device,
                                                  &config, &worker->comm);
    CHECK_THAT(status != TUTTI_OK || size == 1 || !settings_differ(worker->script, 0, ~0U),
               "wrong success of settings that differ");
    return status;
}

static void take_grown(struct worker *worker, tutti_comm *grown, unsigned old_ranks) {
    const struct script *script = worker->script;
    CHECK_THAT(!settings_differ(script, script->grow_step, old_ranks | ~0U << script->founders),
               "wrong success of settings that differ");
    results->grown_from = old_ranks;
    CHECK_OK(tutti_comm_set_timeout(grown, timeout_ms(script->has_short_timeout)));
    tutti_comm_destroy(worker->comm);
    worker->comm = grown;
    worker->has_grown = true;
}

/* If it fails, the job goes on without the new ranks. */
static tutti_status grow(struct worker *worker) {
    const struct script *script = worker->script;
    const tutti_config config = config_for(worker, result->step++);
    struct invitation *invitation = NULL;
    unsigned old_ranks = 0;
    tutti_comm *grown;
    for (int rank = 0; rank < worker->size; rank++)
        old_ranks |= 1U << worker->members[rank];
    if (tutti_comm_rank(worker->comm) == 0) {
        const int slot = atomic_fetch_add(&results->invitation_count, 1);
        CHECK(slot < MOST_INVITATIONS);
        invitation = &results->invitations[slot];
        CHECK_OK(tutti_id_create(&invitation->id));
        invitation->old_ranks = old_ranks;
    }
    result->has_failed_to_grow = false;
    result->has_failed_to_grow =
        failed(tutti_comm_grow(worker->comm, invitation ? &invitation->id : NULL,
                               worker->size + script->size - script->founders, &config, &grown));
    if (!result->has_failed_to_grow)
        take_grown(worker, grown, old_ranks);
    return gather_members(worker);
}

/* Tries the latest invitation, until one succeeds or none can come. */
static bool join(struct worker *worker) {
    const struct script *script = worker->script;
    const tutti_config config = config_for(worker, script->grow_step);
    tutti_comm *grown;
    for (int tried = 0; !results->founders_have_ended; usleep(200)) {
        const int count = results->invitation_count;
        const unsigned old_ranks = count > tried ? results->invitations[count - 1].old_ranks : 0;
        const int offset = __builtin_popcount(old_ranks) - script->founders;
        result->is_idle = !old_ranks;
        if (!old_ranks)
            continue;
        tried = count;
        arm(worker, script->grow_step);
        if (!failed(tutti_comm_create(&results->invitations[count - 1].id, worker->index + offset,
                                      script->size + offset, worker->device, &config, &grown))) {
            take_grown(worker, grown, old_ranks);
            return true;
        }
    }
    return false;
}

static enum rank_outcome follow_script(struct worker *worker) {
    const struct script *script = worker->script;
    if (worker->index < script->founders ? failed(create(worker)) : !join(worker))
        return NEVER_JOINED;
    result->step = worker->has_grown ? script->grow_step + 1 : 1;
    for (tutti_status status = gather_members(worker);;) {
        if (failed(status) && !recover(worker))
            return LEFT_OUT;
        if (!worker->comm)
            return LISTED;
        result->action = script->step[result->step].action;
        arm(worker, result->step);
        if (result->action == DESTROY)
            return FINISHED;
        if (result->action == SHRINK) {
            status = shrink_as_planned(worker);
        } else if (result->action == GROW) {
            status = grow(worker);
        } else {
            status = step_run(worker, result->step);
            result->step += status == TUTTI_OK;
        }
    }
}

static bool open_gpu(struct worker *worker) {
    const char *problem = gpu_open(worker->index, &worker->device);
    if (!problem && gpu_is_under_mps())
        problem = "killing a client is not safe under MPS";
    if (problem)
        snprintf(result->error, sizeof result->error, "%s", problem);
    else
        worker->stream = gpu_stream_create();
    return !problem;
}

void run_worker(const struct script *script, struct results *shared, int index) {
    struct worker worker = {script, index, .device = TUTTI_HOST};
    char host[32];
    results = shared;
    result = &results->ranks[index];
    if (cluster_ranks() > 0) {
        cluster_enter(cluster_node_of(index));
        snprintf(host, sizeof host, "host%d", cluster_node_of(index));
        CHECK(setenv("NCCL_HOSTID", host, 1) == 0);
    }
    if (options.platform != PLATFORM_HOST && !open_gpu(&worker)) {
        result->outcome = NO_GPU;
        _exit(EXIT_SUCCESS);
    }
    if (index == 0)
        CHECK_OK(tutti_id_create(&results->id));
    const int leftovers = leftovers_in_process();
    pthread_barrier_wait(&results->start);
    const enum rank_outcome outcome = follow_script(&worker);
    tutti_comm_destroy(worker.comm);
    /* A thread stays in /proc for a moment after it has been joined. */
    for (int waited_ms = 0; leftovers_in_process() > leftovers; waited_ms++) {
        CHECK_THAT(waited_ms < 5000,
                   "a socket, a thread or shared memory has outlived its communicator");
        usleep(1000);
    }
    result->outcome = outcome;
    /* The simulated driver then fails the process for anything that has not been released. */
    if (worker.device != TUTTI_HOST) {
        gpu_stream_destroy(worker.stream);
        gpu_close();
    }
    exit(EXIT_SUCCESS);
}
