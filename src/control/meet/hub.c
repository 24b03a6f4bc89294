/* Allgather, vote and descriptor passing through place 0. */
#include "control/meet/hub.h"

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
    hub->failure = verdict_attribute(hub->error_rank, status);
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
            TRY(packet_receive(awaited[rank].fd, hub->ranks[rank],
                               round->all + (size_t)rank * round->bytes, round->bytes,
                               rank == round->owner ? &round->descriptor : NULL, deadline));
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
        TRY(packet_send(hub->sockets[rank], hub->ranks[rank], round->all,
                        (size_t)hub->size * round->bytes,
                        rank == round->owner ? -1 : round->descriptor, deadline));
done:
    return status;
}

static tutti_status ask(struct hub *hub, struct round *round) {
    struct deadline deadline = hub_deadline(hub);
    bool expects_descriptor = round->owner >= 0 && round->owner != hub->rank;
    tutti_status status =
        packet_send(hub->sockets[0], hub->ranks[0], round->all + (size_t)hub->rank * round->bytes,
                    round->bytes, round->descriptor, deadline);
    /* If place 0 has gone, it may have left its reason. */
    if (status != TUTTI_OK && status != TUTTI_ERR_PEER_LOST)
        return status;
    return packet_receive(hub->sockets[0], hub->ranks[0], round->all,
                          (size_t)hub->size * round->bytes,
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

static tutti_status pass_around(struct hub *hub, int owner, void *data, size_t bytes) {
    tutti_status status = TUTTI_OK;
    struct deadline deadline = hub_deadline(hub);
    int source = hub->rank == 0 ? owner : 0;
    if (hub->rank != owner)
        TRY(packet_receive(hub->sockets[source], hub->ranks[source], data, bytes, NULL, deadline));
    else if (owner != 0)
        TRY(packet_send(hub->sockets[0], hub->ranks[0], data, bytes, -1, deadline));
    for (int place = 1; hub->rank == 0 && place < hub->size; place++)
        if (place != owner)
            TRY(packet_send(hub->sockets[place], hub->ranks[place], data, bytes, -1, deadline));
done:
    return status;
}

tutti_status hub_broadcast(struct hub *hub, int owner, void *data, size_t bytes) {
    if (hub->failure != TUTTI_OK)
        return FAIL(hub->failure, "%s", hub->reason);
    tutti_status status = pass_around(hub, owner, data, bytes);
    return status == TUTTI_OK ? TUTTI_OK : hub_break(hub, status);
}

tutti_status hub_poll(struct hub *hub, tutti_status mine, struct verdict *verdict) {
    struct verdict all[TUTTI_MAX_NODE_RANKS];
    *verdict = verdict_of(hub->error_rank, mine);
    tutti_status status = hub_allgather(hub, verdict, all, sizeof *verdict);
    for (int place = 0; place < hub->size && status == TUTTI_OK; place++)
        verdict_fold(verdict, &all[place], sizeof *verdict);
    return status;
}

tutti_status hub_vote(struct hub *hub, tutti_status mine) {
    struct verdict verdict;
    tutti_status status = hub_poll(hub, mine, &verdict);
    return status == TUTTI_OK ? verdict_announce(&verdict) : status;
}
