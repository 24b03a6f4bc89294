/* Councils: rounds of ballots on the node's board. */
#include "core/memory/council.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/futex.h"
#include "control/health/inquest.h"

/* Ranks that allocate in a loop arrive within this of each other, sooner than a sleeper wakes. */
#define YIELD_TIME (100 * MICROSECOND)
/* A failure wakes nobody, so sleepers look for one this often. */
#define NAP_TIME (50 * MILLISECOND)

static struct ballot *ballot_of(const tutti_comm *comm, int place) {
    return &comm->monitor.board->seats[place].ballots[comm->council_round % 2];
}

/* -1 once all have cast. */
static int first_missing(const tutti_comm *comm, uint64_t among) {
    for (int place = 0; place < comm->monitor.size; place++)
        if (among >> place & 1 &&
            atomic_load(&ballot_of(comm, place)->round) != comm->council_round)
            return place;
    return -1;
}

static void cast(tutti_comm *comm, tutti_status verdict, const char *what, const void *note,
                 size_t bytes) {
    struct board *board = comm->monitor.board;
    comm->council_round++;
    struct ballot *ballot = ballot_of(comm, comm->monitor.rank);
    ballot->verdict = (int32_t)verdict;
    snprintf(ballot->what, sizeof ballot->what, "%s", what);
    memcpy(ballot->note, note, bytes);
    if (verdict != TUTTI_OK)
        snprintf(ballot->reason, sizeof ballot->reason, "%s", tutti_last_error());
    atomic_store(&ballot->round, comm->council_round);
    if (first_missing(comm, UINT64_MAX) < 0 && atomic_exchange(&board->council_asleep, 0))
        futex_wake_all(&board->council_asleep);
}

static tutti_status check_patience(tutti_comm *comm, const char *what, int64_t waited) {
    struct monitor *monitor = &comm->monitor;
    int gone = first_missing(comm, atomic_load(&monitor->board->left));
    int late = first_missing(comm, UINT64_MAX);
    if (gone >= 0) {
        int peer = layout_global_rank(&comm->layout, gone);
        return monitor_blame(monitor,
                             FAIL(TUTTI_ERR_PEER_LOST,
                                  "rank %d destroyed its communicator, but rank %d needs it for %s",
                                  peer, comm->rank, what),
                             (struct blame){0, &peer, 1});
    }
    if (late >= 0 && waited > comm->settings.timeout_ms * MILLISECOND) {
        int peer = layout_global_rank(&comm->layout, late);
        tutti_private_error("rank %d kept rank %d waiting in %s for %" PRId64
                            " ms; every rank must make that call",
                            peer, comm->rank, what, comm->settings.timeout_ms);
        return inquest_on_timeout(monitor, (struct complaint){ENGAGED_IN_ALLOCATION, 0, peer,
                                                              comm->settings.timeout_ms, what});
    }
    return late < 0 ? TUTTI_OK : monitor_status(monitor);
}

static tutti_status await_ballots(tutti_comm *comm, const char *what, int64_t slack) {
    _Atomic uint32_t *asleep = &comm->monitor.board->council_asleep;
    tutti_status status = TUTTI_OK;
    comm_engage(comm, ENGAGED_IN_ALLOCATION);
    for (int64_t start = clock_now(); first_missing(comm, UINT64_MAX) >= 0;) {
        int64_t waited = clock_now() - start;
        if (waited < YIELD_TIME) {
            sched_yield();
            continue;
        }
        TRY(check_patience(comm, what, waited - slack));
        /* The round, so that a sleeper of the next one cannot hide the wake from this rank. */
        uint32_t mark = comm->council_round | UINT32_C(1) << 31;
        atomic_store(asleep, mark);
        if (first_missing(comm, UINT64_MAX) >= 0)
            futex_wait(asleep, mark, NAP_TIME);
    }
done:
    comm_engage(comm, ENGAGED_NOT);
    return status;
}

static tutti_status count_ballots(const tutti_comm *comm) {
    const struct ballot *first = ballot_of(comm, 0);
    for (int place = 0; place < comm->monitor.size; place++) {
        const struct ballot *ballot = ballot_of(comm, place);
        if (ballot->verdict != TUTTI_OK)
            return FAIL((tutti_status)ballot->verdict, "rank %d: %s",
                        layout_global_rank(&comm->layout, place), ballot->reason);
    }
    for (int place = 1; place < comm->monitor.size; place++)
        if (strcmp(ballot_of(comm, place)->what, first->what) != 0)
            return FAIL(TUTTI_ERR_LENGTH, "rank %d called %s, but rank %d called %s",
                        layout_global_rank(&comm->layout, 0), first->what,
                        layout_global_rank(&comm->layout, place), ballot_of(comm, place)->what);
    return TUTTI_OK;
}

tutti_status council_node_allgather(tutti_comm *comm, tutti_status verdict, const char *what,
                                    const void *mine, void *all, size_t bytes) {
    tutti_status status;
    TRY(monitor_status(&comm->monitor));
    if (!comm->is_in_council)
        history_begin(&monitor_seat(&comm->monitor)->history, ENGAGED_IN_ALLOCATION);
    comm->is_in_council = true;
    cast(comm, verdict, what, mine, bytes);
    TRY(await_ballots(comm, what, 0));
    TRY(count_ballots(comm));
    for (int place = 0; place < comm->monitor.size; place++)
        memcpy((char *)all + (size_t)place * bytes, ballot_of(comm, place)->note, bytes);
done:
    return status;
}

/* Place 0 may itself be waiting for a late node, and can better say which. */
tutti_status council_follow_first(tutti_comm *comm, tutti_status verdict, const char *what) {
    tutti_status status;
    cast(comm, verdict, what, "", 0);
    TRY(await_ballots(comm, what, SECOND));
    const struct ballot *first = ballot_of(comm, 0);
    if (first->verdict != TUTTI_OK)
        status = FAIL((tutti_status)first->verdict, "%s", first->reason);
done:
    return status;
}

static tutti_status check_monitor(void *monitor) {
    return monitor_status(monitor);
}

tutti_status council_open_hub(tutti_comm *comm, struct hub *hub) {
    struct job_id id = id_derive(&comm->creation.id, ID_FOR_COUNCIL, comm->council_round, 0);
    descriptors_reserve_standard();
    tutti_status status = hub_join(hub, &id, &comm->layout, comm->settings.timeout_ms,
                                   (struct interrupt){check_monitor, &comm->monitor});
    /* Only the communicator's failure can reach the peers now. */
    return status_is_shortage(status) ? TUTTI_ERR_SYSTEM : status;
}
