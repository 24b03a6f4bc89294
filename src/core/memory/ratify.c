/* The vote between nodes that ends a council. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "control/health/inquest.h"
#include "core/memory/council.h"

/* What some nodes say, folded into one. */
struct motion {
    struct verdict verdict;
    /* The `what`s that come first and last in the alphabet. All are equal if these two are. */
    struct claim {
        int32_t rank;
        char what[BALLOT_WHAT_SIZE];
    } first, last;
};

static void fold_claim(struct claim *held, const struct claim *other, int direction) {
    int order = strncmp(other->what, held->what, sizeof held->what);
    if (order == 0 ? other->rank < held->rank : (order > 0) == (direction > 0))
        *held = *other;
}

static void fold_motion(void *into, const void *from, size_t bytes) {
    struct motion *held = into;
    const struct motion *other = from;
    verdict_fold(&held->verdict, &other->verdict, sizeof held->verdict);
    fold_claim(&held->first, &other->first, -1);
    fold_claim(&held->last, &other->last, 1);
}

static tutti_status announce(const struct motion *motion) {
    const struct claim *a = &motion->first, *b = &motion->last;
    if (motion->verdict.status != TUTTI_OK || strncmp(a->what, b->what, sizeof a->what) == 0)
        return verdict_announce(&motion->verdict);
    return FAIL(TUTTI_ERR_LENGTH, "rank %d called %.*s, but rank %d called %.*s", a->rank,
                BALLOT_WHAT_SIZE - 1, a->what, b->rank, BALLOT_WHAT_SIZE - 1, b->what);
}

static tutti_status over_links(tutti_comm *comm, struct motion *motion, const char *what) {
    tutti_status status = TUTTI_OK;
    if (comm->layout.local_rank == 0) {
        struct exchange exchange = {
            SUBJECT_COUNCIL, what, {.at = clock_now() + comm->settings.timeout_ms * MILLISECOND}};
        comm_engage(comm, ENGAGED_IN_ALLOCATION);
        status = relay_fold(&comm->monitor.relay, exchange, fold_motion, motion, sizeof *motion);
        comm_engage(comm, ENGAGED_NOT);
        if (status == TUTTI_ERR_TIMEOUT)
            inquest_on_timeout(&comm->monitor, (struct complaint){ENGAGED_IN_ALLOCATION, 0, -1,
                                                                  comm->settings.timeout_ms, what});
        status = status == TUTTI_OK ? announce(motion) : monitor_fail(&comm->monitor, status);
    }
    return council_follow_first(comm, status, what);
}

/* In place, on a page that the device and the host both see. It needs no check, which would take
   the heap's lock. */
static tutti_status run_on_page(tutti_comm *comm, void *page, struct signature signature) {
    size_t bytes = signature.count * tutti_type_size(signature.type);
    bool sends = signature.kind != BROADCAST || signature.root == comm->rank;
    struct call call = {signature,
                        bytes,
                        .send = sends ? page : NULL,
                        .recv = page,
                        .send_bytes = sends ? bytes : 0,
                        .recv_bytes = bytes};
    tutti_status status = comm_submit(comm, &call, 1);
    return status == TUTTI_OK ? comm_wait(comm) : status;
}

/* The lowest rank that dissents sends its part of the motion to all. */
static tutti_status hear_lowest(tutti_comm *comm, void *page, bool dissents, void *part,
                                size_t bytes) {
    tutti_status status;
    int32_t *lowest = page;
    *lowest = dissents ? comm->rank : comm->size;
    TRY(run_on_page(comm, page, (struct signature){ALLREDUCE, TUTTI_I32, TUTTI_MIN, .count = 1}));
    int root = *lowest;
    if (root == comm->size)
        return TUTTI_OK;
    memcpy(page, part, bytes);
    TRY(run_on_page(comm, page,
                    (struct signature){BROADCAST, TUTTI_U8, .root = root, .count = bytes}));
    memcpy(part, page, bytes);
done:
    return status;
}

static tutti_status vote_on_page(tutti_comm *comm, struct motion *motion, void *page) {
    tutti_status status;
    TRY(hear_lowest(comm, page, motion->verdict.status != TUTTI_OK, &motion->verdict,
                    sizeof motion->verdict));
    TRY(hear_lowest(comm, page, true, &motion->first, sizeof motion->first));
    bool differs = strcmp(motion->first.what, motion->last.what) != 0;
    TRY(hear_lowest(comm, page, differs, &motion->last, sizeof motion->last));
done:
    return status;
}

/* Without links, the vote goes where the data goes, and so waits for the queued calls. */
static tutti_status over_data_path(tutti_comm *comm, struct motion *motion) {
    struct device *device = comm->device;
    struct device_scope scope;
    void *page;
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status == TUTTI_OK) {
        status = device->ops->block_alloc(device, BLOCK_HOST_PAGE, &page);
        if (status == TUTTI_OK) {
            status = vote_on_page(comm, motion, page);
            comm_drain(comm);
            device->ops->block_free(device, BLOCK_HOST_PAGE, page);
        }
        device->ops->leave(device, &scope);
    }
    if (status == TUTTI_OK)
        return announce(motion);
    return tutti_status_is_fatal(status) ? status : TUTTI_ERR_SYSTEM;
}

tutti_status council_ratify(tutti_comm *comm, tutti_status verdict, const char *what) {
    comm->is_in_council = false;
    if (comm->layout.nodes > 1 && !tutti_status_is_fatal(verdict)) {
        struct motion motion = {verdict_of(comm->rank, verdict), .first.rank = comm->rank};
        snprintf(motion.first.what, sizeof motion.first.what, "%s", what);
        motion.last = motion.first;
        verdict = comm_is_unlinked(comm) ? over_data_path(comm, &motion)
                                         : over_links(comm, &motion, what);
    }
    return tutti_status_is_fatal(verdict) ? monitor_fail(&comm->monitor, verdict) : verdict;
}
