/* The roll call on the other nodes, whose porters report to the id's home. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/meet/roll_call.h"

#define FAREWELL_PATIENCE (300 * MILLISECOND)

struct away {
    struct roll_call *roll;
    int *labels;
    int64_t start, patience;
    bool has_reached, has_warned, was_called_off;
    char excuse[ERROR_TEXT_SIZE]; /* what a timeout would say now */
};

static tutti_status call_home(struct away *away, struct answer *answer, struct deadline deadline) {
    struct roll_call *roll = away->roll;
    struct node_report report;
    tutti_status status;
    int socket = -1;
    TRY(door_dial(&roll->home, roll->key.secret, deadline, &socket));
    roll_call_report(roll, &report);
    status = wire_send(socket, &report, sizeof report, deadline);
    if (status == TUTTI_OK)
        status = wire_receive(socket, answer, sizeof *answer, deadline);
    if (status == TUTTI_OK && answer->status == TUTTI_OK)
        status =
            wire_receive(socket, away->labels, (size_t)roll->muster->size * sizeof(int), deadline);
    /* A full lobby drops callers, so only a refusal shows that the door has gone. */
    status = status == TUTTI_ERR_PEER_LOST ? TUTTI_ERR_TIMEOUT : status;
done:
    wire_close(&socket);
    return status;
}

static tutti_status adopt_answer(struct away *away, const struct answer *answer) {
    struct muster *muster = away->roll->muster;
    if (answer->status != TUTTI_OK)
        return FAIL((tutti_status)answer->status, "%.*s", ERROR_TEXT_SIZE - 1, answer->reason);
    muster->approach->parent = answer->parent;
    return layout_make(muster->layout, muster->rank, muster->size, away->labels);
}

/* Until there is an answer, the labels' room is free. */
static void name_the_absent(const struct away *away, struct text *text) {
    const struct hub *hub = away->roll->reception.hub;
    int count = 0;
    for (int rank = 0; rank < away->roll->muster->size; rank++) {
        bool came = false;
        for (int i = 0; i < hub->size; i++)
            came |= hub->ranks[i] == rank;
        away->labels[count] = rank;
        count += !came;
    }
    text_add_ranks(text, away->labels, count);
}

static void note_silence(struct away *away) {
    char absent[ERROR_TEXT_SIZE / 12];
    struct text list = text_over(absent, sizeof absent);
    struct text excuse = text_over(away->excuse, sizeof away->excuse);
    name_the_absent(away, &list);
    text_add(&excuse,
             "%s%s did not arrive here, and rank %d could not reach the node that made the id, "
             "which must run a rank (see TUTTI_SOCKET_IFNAME and TUTTI_RENDEZVOUS_HOST): %s",
             absent, list.length < sizeof absent ? "" : "...", away->roll->muster->rank,
             tutti_last_error());
    if (!away->has_warned && clock_now() - away->start > WARNING_TIME) {
        log_line(LOG_WARN, "still trying, but %s", away->excuse);
        away->has_warned = true;
    }
}

/* A job on one node must not wait for a home that a firewall hides. */
static tutti_status admit_meanwhile(void *context) {
    struct away *away = context;
    away->was_called_off = roll_call_admit(away->roll, 0) == TUTTI_OK ||
                           away->roll->reception.hub->failure != TUTTI_OK;
    return away->was_called_off ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

/* TUTTI_IN_PROGRESS while there is no outcome. */
static tutti_status report_once(struct away *away) {
    struct deadline deadline = away->roll->deadline;
    struct answer answer;
    if (deadline.at > clock_now() + away->patience)
        deadline.at = clock_now() + away->patience;
    if (!away->has_reached)
        deadline.interrupt = (struct interrupt){admit_meanwhile, away};
    tutti_status status = call_home(away, &answer, deadline);
    if (away->was_called_off)
        return TUTTI_IN_PROGRESS;
    if (status == TUTTI_OK) {
        away->has_reached = true;
        status = adopt_answer(away, &answer);
        snprintf(away->excuse, sizeof away->excuse, "%s", tutti_last_error());
        return status;
    }
    if (status == TUTTI_ERR_PEER_LOST && away->has_reached)
        return FAIL(status, "the node on which the id was made went away during set-up: %s",
                    tutti_last_error());
    if (status == TUTTI_ERR_PEER_LOST || (status == TUTTI_ERR_TIMEOUT && !away->excuse[0]) ||
        (status == TUTTI_ERR_TIMEOUT && clock_now() < away->roll->deadline.at))
        note_silence(away);
    if (status == TUTTI_ERR_TIMEOUT && away->patience < LINK_PATIENCE / 4)
        away->patience *= 2;
    if (status != TUTTI_ERR_TIMEOUT && status != TUTTI_ERR_PEER_LOST)
        hub_break(away->roll->reception.hub, status);
    return TUTTI_IN_PROGRESS;
}

/* The pause grows with the wait and with the job, so that the home node can keep up. */
static int64_t pause_of(const struct away *away) {
    int64_t pause = (clock_now() - away->start) / 16 + MILLISECOND +
                    away->roll->muster->size * 50 * MICROSECOND;
    return pause < SECOND / 2 ? pause : SECOND / 2;
}

/* The report carries the hub's failure. After a bad arrival, the home node may still be to come. */
static tutti_status say_farewell(struct away *away) {
    struct hub *hub = away->roll->reception.hub;
    bool lingers = hub->failure == TUTTI_ERR_MISMATCH || hub->failure == TUTTI_ERR_UNSUPPORTED;
    struct answer answer;
    for (int64_t end = clock_now() + (lingers ? LINGER : 0);;) {
        struct deadline deadline = {.at = clock_now() + FAREWELL_PATIENCE};
        if (call_home(away, &answer, deadline) == TUTTI_OK || clock_now() > end ||
            roll_call_admit(away->roll, pause_of(away)) == TUTTI_OK)
            return FAIL(hub->failure, "%s", hub->reason);
    }
}

static tutti_status keep_reporting(struct away *away) {
    struct roll_call *roll = away->roll;
    struct hub *hub = roll->reception.hub;
    while (hub->failure == TUTTI_OK) {
        tutti_status status = report_once(away);
        if (status != TUTTI_IN_PROGRESS)
            return status;
        if (roll_call_admit(roll, pause_of(away)) == TUTTI_OK && !away->has_reached)
            return TUTTI_OK;
        if (hub->failure == TUTTI_OK && clock_now() > roll->deadline.at)
            hub_break(hub, FAIL(TUTTI_ERR_TIMEOUT, "%s", away->excuse));
    }
    return say_farewell(away);
}

tutti_status roll_call_away(struct roll_call *roll) {
    struct muster *muster = roll->muster;
    struct away away = {roll, malloc((size_t)muster->size * sizeof(int)), clock_now(),
                        .patience = CALL_PATIENCE};
    tutti_status status;
    TRY(away.labels ? TUTTI_OK : error_from_errno("allocate the list of ranks"));
    if (approach_open(muster->approach, muster->settings->interfaces) == TUTTI_OK) {
        TRY(keep_reporting(&away));
    } else {
        snprintf(roll->obstacle, sizeof roll->obstacle, "it %s", tutti_last_error());
        TRY(roll_call_at_home(roll));
    }
done:
    free(away.labels);
    return status;
}
