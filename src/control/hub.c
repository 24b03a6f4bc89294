/* Allgather, vote and descriptor passing through rank 0. */
#include "control/hub.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

struct deadline hub_deadline(const struct hub *hub) {
    int64_t patience = hub->timeout_ms * MILLISECOND + (hub->rank == 0 ? 0 : SECOND);
    return (struct deadline){clock_now() + patience, hub->interrupt};
}

void hub_close(struct hub *hub) {
    for (int rank = 0; rank < hub->size; rank++) {
        if (hub->sockets[rank] >= 0)
            close(hub->sockets[rank]);
        hub->sockets[rank] = -1;
    }
}

tutti_status hub_break(struct hub *hub, tutti_status status) {
    hub->failure = status;
    snprintf(hub->reason, sizeof hub->reason, "%s", tutti_last_error());
    for (int rank = 0; rank < hub->size; rank++)
        if (hub->sockets[rank] >= 0)
            packet_send_failure(hub->sockets[rank], status);
    hub_close(hub);
    return status;
}

/* One round trip: `bytes` from every rank to every rank, and the descriptor of `owner`, if any. */
struct round {
    char *all;
    size_t bytes;
    int owner;
    int descriptor;
};

/* Takes messages as they come, so that a lost rank is seen even while another is late. */
static tutti_status collect(struct hub *hub, struct round *round, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    struct pollfd awaited[TUTTI_MAX_NODE_RANKS];
    for (int rank = 0; rank < hub->size; rank++)
        awaited[rank] = (struct pollfd){hub->sockets[rank], POLLIN, 0};
    for (int missing = hub->size - 1; missing > 0;) {
        status = packet_poll(awaited, hub->size, deadline);
        bool expired = status == TUTTI_IN_PROGRESS;
        if (!expired && status != TUTTI_OK)
            return status;
        for (int rank = 1; rank < hub->size; rank++) {
            if (awaited[rank].fd < 0 || !(expired || awaited[rank].revents))
                continue;
            TRY(packet_receive(awaited[rank].fd, rank, round->all + (size_t)rank * round->bytes,
                               round->bytes, rank == round->owner ? &round->descriptor : NULL,
                               deadline));
            awaited[rank].fd = -1;
            missing--;
        }
    }
done:
    return status;
}

static tutti_status serve(struct hub *hub, struct round *round) {
    tutti_status status;
    struct deadline deadline = hub_deadline(hub);
    TRY(collect(hub, round, deadline));
    for (int rank = 1; rank < hub->size; rank++)
        TRY(packet_send(hub->sockets[rank], rank, round->all, (size_t)hub->size * round->bytes,
                        rank == round->owner ? -1 : round->descriptor, deadline));
done:
    return status;
}

static tutti_status ask(struct hub *hub, struct round *round) {
    struct deadline deadline = hub_deadline(hub);
    bool expects_descriptor = round->owner >= 0 && round->owner != hub->rank;
    tutti_status status =
        packet_send(hub->sockets[0], 0, round->all + (size_t)hub->rank * round->bytes, round->bytes,
                    round->descriptor, deadline);
    /* If rank 0 has gone, it may have left its reason. */
    if (status != TUTTI_OK && status != TUTTI_ERR_PEER_LOST)
        return status;
    return packet_receive(hub->sockets[0], 0, round->all, (size_t)hub->size * round->bytes,
                          expects_descriptor ? &round->descriptor : NULL, deadline);
}

static tutti_status run(struct hub *hub, struct round *round) {
    if (hub->failure != TUTTI_OK)
        return FAIL(hub->failure, "%s", hub->reason);
    tutti_status status = hub->rank == 0 ? serve(hub, round) : ask(hub, round);
    return status == TUTTI_OK ? TUTTI_OK : hub_break(hub, status);
}

tutti_status hub_allgather(struct hub *hub, const void *mine, void *all, size_t bytes) {
    memmove((char *)all + (size_t)hub->rank * bytes, mine, bytes);
    return run(hub, &(struct round){all, bytes, -1, -1});
}

tutti_status hub_share(struct hub *hub, int owner, int *descriptor) {
    char nothing;
    struct round round = {&nothing, 0, owner, hub->rank == owner ? *descriptor : -1};
    tutti_status status = run(hub, &round);
    if (status == TUTTI_OK)
        *descriptor = round.descriptor;
    else if (hub->rank != owner && round.descriptor >= 0)
        close(round.descriptor);
    return status;
}

tutti_status hub_vote(struct hub *hub, tutti_status mine) {
    struct ballot {
        int32_t status;
        char reason[ERROR_TEXT_SIZE];
    } ballot = {.status = (int32_t)mine}, all[TUTTI_MAX_NODE_RANKS];
    if (mine != TUTTI_OK)
        snprintf(ballot.reason, sizeof ballot.reason, "%s", tutti_last_error());
    tutti_status status = hub_allgather(hub, &ballot, all, sizeof ballot);
    for (int rank = 0; rank < hub->size && status == TUTTI_OK; rank++)
        if (all[rank].status != TUTTI_OK)
            status = FAIL((tutti_status)all[rank].status, "rank %d: %.*s", rank,
                          ERROR_TEXT_SIZE - 1, all[rank].reason);
    return status;
}
