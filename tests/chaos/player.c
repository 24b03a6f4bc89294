/* A rank of the chaos test. It goes through the script as a training job would: after any failure
   it shrinks, agrees with the others on the step, and goes on. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "chaos/chaos.h"
#include "support/cluster.h"
#include "support/gpu.h"

enum { MOST_RECOVERIES = 8 };

static struct ledger *ledger;
static struct entry *entry;

/* The kernel sends the signal, wherever the rank is by then. */
static void arm(const struct player *player, int step) {
    static bool is_armed[2];
    for (int i = 0; i < 2; i++) {
        const struct strike *strike = &player->script->strikes[i];
        if (is_armed[i] || strike->victim != player->index || strike->step != step ||
            strike->blow > STOP)
            continue;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
                                 .sigev_signo = strike->blow == KILL ? SIGKILL : SIGSTOP};
        const struct itimerspec delay = {.it_value.tv_nsec = strike->delay_us * 1000};
        timer_t timer;
        is_armed[i] = true;
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
              timer_settime(timer, 0, &delay, NULL) == 0);
    }
}

static bool failed(tutti_status status) {
    if (status != TUTTI_OK)
        snprintf(entry->error, sizeof entry->error, "%s: %s", tutti_status_name(status),
                 tutti_last_error());
    CHECK_THAT(status == TUTTI_OK || tutti_status_is_fatal(status), "refused: %s", entry->error);
    return status != TUTTI_OK;
}

/* Learns who is in a new communicator, and the first step that any of them has still to do. */
static tutti_status take_roll(struct player *player) {
    int32_t all[MOST_RANKS];
    unsigned members = 0;
    const int32_t mine = (entry->step * 2 + (entry->recoveries > 0)) * MOST_RANKS + player->index;
    const tutti_status status = step_gather(player, mine, all);
    if (status != TUTTI_OK)
        return status;
    player->size = tutti_comm_size(player->comm);
    CHECK(all[tutti_comm_rank(player->comm)] == mine);
    for (int rank = 0; rank < player->size; rank++) {
        const int step = all[rank] / MOST_RANKS / 2;
        player->members[rank] = all[rank] % MOST_RANKS;
        player->has_recovered |= all[rank] / MOST_RANKS % 2;
        CHECK_THAT(step > 0 && members >> player->members[rank] == 0, "the order has changed");
        members |= 1U << player->members[rank];
        entry->step = step < entry->step ? step : entry->step;
    }
    const int slot = atomic_fetch_add(&ledger->comm_count, 1);
    if (slot < MOST_COMMS)
        ledger->comms[slot] = members;
    return TUTTI_OK;
}

static tutti_status shrink(struct player *player, const int *list, int count) {
    tutti_comm *successor;
    const tutti_status status = tutti_comm_shrink(player->comm, list, count, NULL, &successor);
    CHECK(status == TUTTI_OK || !successor);
    if (status == TUTTI_OK) {
        tutti_comm_destroy(player->comm);
        player->comm = successor;
    }
    return status;
}

/* Nodes that disagree on a list may never meet, so only one node has one here. */
static tutti_status shrink_as_planned(struct player *player) {
    const int detail = player->script->step[entry->step].detail;
    const int listed = detail / 2 % player->size;
    const tutti_status status = shrink(player, &listed, detail % 2 && cluster_ranks() == 0);
    entry->step += status == TUTTI_OK;
    return status == TUTTI_OK && player->comm ? take_roll(player) : status;
}

/* A rank that had a list when this one had none tries again without. */
static bool recover(struct player *player) {
    entry->action = RECOVER;
    while (entry->recoveries++ < MOST_RECOVERIES) {
        tutti_comm_abort(player->comm);
        arm(player, -1);
        const tutti_status status = shrink(player, NULL, 0);
        if (failed(status) && status != TUTTI_ERR_MISMATCH)
            return false;
        if (status == TUTTI_OK && !failed(take_roll(player)))
            return true;
    }
    return false;
}

static tutti_status create(struct player *player) {
    static const int short_timeouts_ms[] = {
        [PLATFORM_HOST] = 300, [PLATFORM_CUDA] = 2000, [PLATFORM_SIM] = 1000};
    const struct script *script = player->script;
    const struct strike *strike = &script->strikes[0];
    const bool mismatches = strike->blow == MISMATCH && strike->step == 0;
    tutti_config config = rank_config();
    if (script->is_impatient)
        config.timeout_ms = short_timeouts_ms[options.platform] * (cluster_ranks() > 0 ? 2 : 1);
    config.deterministic = mismatches && strike->victim == player->index;
    arm(player, 0);
    const tutti_status status = tutti_comm_create(&ledger->id, player->index, script->size,
                                                  player->device, &config, &player->comm);
    CHECK_THAT(status != TUTTI_OK || !mismatches, "wrong success of settings that differ");
    return status;
}

static enum ending follow_script(struct player *player) {
    const struct script *script = player->script;
    if (failed(create(player)))
        return NEVER_JOINED;
    entry->step = 1;
    for (tutti_status status = take_roll(player);;) {
        if (failed(status) && !recover(player))
            return LEFT_OUT;
        if (!player->comm)
            return LISTED;
        entry->action = script->step[entry->step].action;
        arm(player, entry->step);
        if (entry->action == DESTROY)
            return FINISHED;
        if (entry->action == SHRINK) {
            status = shrink_as_planned(player);
        } else {
            status = step_run(player, entry->step);
            entry->step += status == TUTTI_OK;
        }
    }
}

static bool open_gpu(struct player *player) {
    const char *problem = gpu_open(player->index, &player->device);
    if (!problem && gpu_may_be_hurt())
        problem = "killing a client is not safe under MPS";
    if (problem)
        snprintf(entry->error, sizeof entry->error, "%s", problem);
    else
        player->stream = gpu_stream_create();
    return !problem;
}

void play(const struct script *script, struct ledger *shared, int index) {
    struct player player = {script, index, .device = TUTTI_HOST};
    char host[32];
    ledger = shared;
    entry = &ledger->ranks[index];
    if (cluster_ranks() > 0) {
        cluster_enter(cluster_node_of(index));
        snprintf(host, sizeof host, "host%d", cluster_node_of(index));
        CHECK(setenv("NCCL_HOSTID", host, 1) == 0);
    }
    if (options.platform != PLATFORM_HOST && !open_gpu(&player)) {
        entry->ending = NO_GPU;
        _exit(EXIT_SUCCESS);
    }
    if (index == 0)
        CHECK_OK(tutti_id_create(&ledger->id));
    const int traces = traces_in_process();
    pthread_barrier_wait(&ledger->start);
    const enum ending ending = follow_script(&player);
    tutti_comm_destroy(player.comm);
    /* A thread stays in /proc for a moment after it has been joined. */
    for (int tries = 0; traces_in_process() > traces; tries++) {
        CHECK_THAT(tries < 5000,
                   "a socket, a thread or shared memory has outlived its communicator");
        usleep(1000);
    }
    entry->ending = ending;
    /* The simulated driver then fails the process for anything that has not been released. */
    if (player.device != TUTTI_HOST) {
        gpu_stream_destroy(player.stream);
        gpu_close();
    }
    exit(EXIT_SUCCESS);
}
