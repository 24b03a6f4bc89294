/* Matches a peer's messages with this rank's transfers, and chooses what to send it next. */
#include "core/request/protocol.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "core/observe/observer.h"

#define LONGEST_EAGER (256 * KIB)
/* The most that a receiver keeps of one sender's eager sends. */
#define EAGER_WINDOW MIB

static uint64_t cost_of(const struct transfer *eager) {
    return eager->bytes + sizeof(struct header);
}

static bool is_eager(int kind) {
    return kind == MESSAGE_EAGER || kind == MESSAGE_EAGER_ASKING;
}

static bool fits_header(const struct transfer *transfer) {
    return transfer->bytes <= sizeof((struct header *)0)->payload;
}

static void copy(void *to, const void *from, size_t bytes) {
    if (bytes > 0)
        memmove(to, from, bytes);
}

static void add(struct peer *peer, enum queue queue, struct transfer *transfer, int message) {
    transfer->message = message;
    TAILQ_INSERT_TAIL(&peer->queues[queue], transfer, link);
}

static struct transfer *take(struct peer *peer, enum queue queue, struct transfer *transfer) {
    if (transfer)
        TAILQ_REMOVE(&peer->queues[queue], transfer, link);
    return transfer;
}

static struct transfer *take_first(struct peer *peer, enum queue queue) {
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE changes the head. */
    return take(peer, queue, TAILQ_FIRST(&peer->queues[queue]));
}

struct transfer *transfers_find(const struct transfers *transfers, uint64_t tag) {
    struct transfer *found = TAILQ_FIRST(transfers);
    while (found && found->signature.tag != tag)
        found = TAILQ_NEXT(found, link);
    return found;
}

static struct transfer *take_tagged(struct peer *peer, enum queue queue, uint64_t tag) {
    return take(peer, queue, transfers_find(&peer->queues[queue], tag));
}

static struct transfer *take_receive(struct requests *requests, struct peer *peer, uint64_t tag) {
    struct transfer *named = transfers_find(&peer->queues[RECEIVES_POSTED], tag);
    struct transfer *from_any = any_source_take(requests, peer->rank, tag, named);
    return from_any ? from_any : take(peer, RECEIVES_POSTED, named);
}

static bool has(const struct peer *peer, enum queue queue) {
    return !TAILQ_EMPTY(&peer->queues[queue]);
}

static void fail_for_memory(struct requests *requests) {
    monitor_fail(&requests->comm->monitor, error_from_errno("allocate for a request"));
}

struct peer *peer_activate(struct requests *requests, int rank) {
    struct peer *peer = requests->peers[rank];
    if (!peer) {
        if (!(peer = requests->peers[rank] = calloc(1, sizeof *peer))) {
            fail_for_memory(requests);
            return NULL;
        }
        peer->rank = rank;
        for (int queue = 0; queue < PEER_QUEUES; queue++)
            TAILQ_INIT(&peer->queues[queue]);
    }
    if (!peer->is_active) {
        peer->is_active = true;
        peer->next_active = requests->active;
        requests->active = peer;
    }
    return peer;
}

tutti_status peer_explain_loss(const struct requests *requests, const struct transfer *transfer) {
    char call[128];
    struct text text = text_over(call, sizeof call);
    text_add_call(&text, &transfer->signature);
    return FAIL(TUTTI_ERR_PEER_LOST,
                "rank %d destroyed its communicator, but rank %d needs it for %s",
                transfer->signature.root, requests->comm->rank, call);
}

/* If the two differ, it fails the communicator and ends the receive. */
static bool check_match(struct requests *requests, const struct signature *send,
                        struct transfer *receive) {
    if (send->type == receive->signature.type && send->count == receive->signature.count)
        return true;
    struct label theirs = {*send, .sender = receive->signature.root,
                           .receiver = requests->comm->rank};
    struct label ours = theirs;
    ours.signature.type = receive->signature.type;
    ours.signature.count = receive->signature.count;
    transfer_end(requests, receive, label_mismatch(&requests->comm->monitor, &theirs, &ours, true));
    return false;
}

/* Takes over the arrival, whose receive has its data or waits for it. */
static void reply(struct peer *peer, struct transfer *arrival) {
    if (is_eager(arrival->message))
        peer->received += cost_of(arrival);
    if (arrival->message == MESSAGE_EAGER || peer->is_dropped)
        free(arrival);
    else
        add(peer, REPLIES, arrival, is_eager(arrival->message) ? MESSAGE_CREDIT : MESSAGE_ACCEPT);
}

/* An eager arrival holds its data. */
static void match(struct requests *requests, struct peer *peer, struct transfer *arrival,
                  struct transfer *receive) {
    if (!check_match(requests, &arrival->signature, receive)) {
        free(arrival);
        return;
    }
    if (is_eager(arrival->message)) {
        copy(receive->data, arrival->data, arrival->bytes);
        transfer_end(requests, receive, TUTTI_OK);
    } else {
        add(peer, RECEIVES_ACCEPTED, receive, MESSAGE_DATA);
    }
    reply(peer, arrival);
}

static void match_or_keep(struct requests *requests, struct peer *peer, struct transfer *arrival) {
    struct transfer *receive = take_receive(requests, peer, arrival->signature.tag);
    if (receive)
        match(requests, peer, arrival, receive);
    else if (requests->closing_since && arrival->message == MESSAGE_ANNOUNCE)
        add(peer, REPLIES, arrival, MESSAGE_DECLINE);
    else
        add(peer, ARRIVALS, arrival, arrival->message);
}

static void post_to_self(struct requests *requests, struct peer *self, struct transfer *transfer) {
    bool sends = transfer->signature.kind == SEND;
    uint64_t tag = transfer->signature.tag;
    struct transfer *other =
        sends ? take_receive(requests, self, tag) : take_tagged(self, SENDS_ANNOUNCED, tag);
    if (!other) {
        add(self, sends ? SENDS_ANNOUNCED : RECEIVES_POSTED, transfer, 0);
        return;
    }
    struct transfer *send = sends ? transfer : other, *receive = sends ? other : transfer;
    if (check_match(requests, &send->signature, receive)) {
        copy(receive->data, send->data, send->bytes);
        transfer_end(requests, receive, TUTTI_OK);
    }
    transfer_end(requests, send, monitor_status(&requests->comm->monitor));
}

/* The data of a long send has left with its rank. */
bool peer_has_sent(const struct requests *requests, const struct peer *peer, uint64_t tag) {
    enum queue queue = peer->rank == requests->comm->rank ? SENDS_ANNOUNCED : ARRIVALS;
    const struct transfer *send = transfers_find(&peer->queues[queue], tag);
    return send && (is_eager(send->message) || !peer->is_dropped);
}

void peer_post(struct requests *requests, struct peer *peer, struct transfer *transfer) {
    bool sends = transfer->signature.kind == SEND;
    struct transfer *arrival = sends ? NULL : take_tagged(peer, ARRIVALS, transfer->signature.tag);
    if (peer->rank == requests->comm->rank) {
        post_to_self(requests, peer, transfer);
    } else if (arrival && (is_eager(arrival->message) || !peer->is_dropped)) {
        match(requests, peer, arrival, transfer);
    } else if (peer->is_dropped) {
        free(arrival);
        transfer_end(requests, transfer, peer_explain_loss(requests, transfer));
    } else {
        add(peer, sends ? SENDS_READY : RECEIVES_POSTED, transfer, 0);
    }
}

/* Its payload has come. */
static void finish_input(struct requests *requests, struct peer *peer) {
    struct transfer *transfer = peer->in.transfer;
    peer->in.transfer = NULL;
    peer->in.phase = IO_IDLE;
    if (transfer->request)
        transfer_end(requests, transfer, TUTTI_OK);
    else
        match_or_keep(requests, peer, transfer);
}

static void read_payload(struct requests *requests, struct peer *peer, struct transfer *into) {
    peer->in.transfer = into;
    if (fits_header(into)) {
        copy(into->data, peer->in.header.payload, into->bytes);
        finish_input(requests, peer);
    } else {
        peer->in.phase = IO_IN_PAYLOAD;
        io_start(requests, &peer->in, false, peer->rank, into->data, into->bytes);
    }
}

static void read_send(struct requests *requests, struct peer *peer, const struct header *header) {
    size_t bytes = header->count * tutti_type_size(header->type);
    bool has_data = is_eager((int)header->kind);
    struct transfer *receive = has_data ? take_receive(requests, peer, header->tag) : NULL;
    struct signature signature = {SEND, header->type, .count = header->count, .tag = header->tag};
    if (receive && !check_match(requests, &signature, receive))
        return;
    struct transfer *arrival = malloc(sizeof *arrival + (has_data && !receive ? bytes : 0));
    if (!arrival) {
        fail_for_memory(requests);
        peer->in.transfer = receive;
        return;
    }
    *arrival = (struct transfer){.signature = signature,
                                 .data = (char *)(arrival + 1),
                                 .bytes = bytes,
                                 .message = (int)header->kind};
    if (receive)
        reply(peer, arrival);
    if (has_data)
        read_payload(requests, peer, receive ? receive : arrival);
    else
        match_or_keep(requests, peer, arrival);
}

/* False if no request would have sent it. */
static bool read_header(struct requests *requests, struct peer *peer) {
    const struct header *header = &peer->in.header;
    struct transfer *transfer;
    size_t element = tutti_type_size(header->type);
    if (header->kind < MESSAGE_EAGER || header->kind >= MESSAGE_KIND_END || element == 0 ||
        header->count > PTRDIFF_MAX / element)
        return false;
    peer->credited = header->received;
    switch (header->kind) {
    case MESSAGE_CREDIT: peer->awaits_credit = false; return true;
    case MESSAGE_DATA:
        if ((transfer = take_first(peer, RECEIVES_ACCEPTED)))
            read_payload(requests, peer, transfer);
        return transfer;
    case MESSAGE_ACCEPT:
        if ((transfer = take_tagged(peer, SENDS_ANNOUNCED, header->tag)))
            add(peer, SENDS_READY, transfer, MESSAGE_DATA);
        return transfer;
    case MESSAGE_DECLINE:
        if ((transfer = take_tagged(peer, SENDS_ANNOUNCED, header->tag)))
            transfer_end(requests, transfer, peer_explain_loss(requests, transfer));
        return transfer;
    default: read_send(requests, peer, header); return true;
    }
}

static bool expects_input(const struct requests *requests, const struct peer *peer) {
    return !TAILQ_EMPTY(&requests->from_any) || has(peer, RECEIVES_POSTED) ||
           has(peer, RECEIVES_ACCEPTED) || has(peer, SENDS_ANNOUNCED) || peer->awaits_credit;
}

static void step_input(struct requests *requests, struct peer *peer, bool *moved) {
    struct io *in = &peer->in;
    if (in->phase == IO_IDLE && (expects_input(requests, peer) || peer->is_drained)) {
        in->phase = IO_IN_HEADER;
        io_start(requests, in, false, peer->rank, &in->header, sizeof in->header);
    }
    if (in->phase == IO_IDLE || !io_advance(requests, in, moved))
        return;
    if (in->phase == IO_IN_PAYLOAD) {
        peer->messages[0]++;
        finish_input(requests, peer);
        return;
    }
    in->phase = IO_IDLE;
    int rank = requests->comm->rank;
    if (!read_header(requests, peer))
        monitor_blame(&requests->comm->monitor,
                      FAIL(TUTTI_ERR_MISMATCH, "rank %d called send, rank %d started a request",
                           peer->rank, rank),
                      (struct blame){0, (int[]){peer->rank, rank}, 2});
    peer->messages[0] += in->phase == IO_IDLE;
}

/* Without a thread a send cannot wait in the background, and its receiver reads only while its
   caller is blocked. */
static int kind_of_send(const struct requests *requests, struct peer *peer,
                        const struct transfer *send) {
    uint64_t unreceived = peer->sent + cost_of(send) - peer->credited;
    if (!requests->runs_on_caller && (send->bytes > LONGEST_EAGER || unreceived > EAGER_WINDOW))
        return MESSAGE_ANNOUNCE;
    peer->sent += cost_of(send);
    if (requests->runs_on_caller || peer->awaits_credit || unreceived < EAGER_WINDOW / 2)
        return MESSAGE_EAGER;
    peer->awaits_credit = true;
    return MESSAGE_EAGER_ASKING;
}

static void write_header(struct requests *requests, struct peer *peer, struct transfer *next) {
    struct io *out = &peer->out;
    int kind = next->message ? next->message : kind_of_send(requests, peer, next);
    out->header.kind = (uint32_t)kind;
    out->header.type = next->signature.type;
    out->header.count = next->signature.count;
    out->header.tag = next->signature.tag;
    out->header.received = peer->received;
    if (!next->request)
        free(next);
    else if (kind == MESSAGE_ANNOUNCE)
        add(peer, SENDS_ANNOUNCED, next, kind);
    else
        out->transfer = next;
    if (out->transfer && fits_header(out->transfer))
        copy(out->header.payload, out->transfer->data, out->transfer->bytes);
    out->phase = IO_IN_HEADER;
    io_start(requests, out, true, peer->rank, &out->header, sizeof out->header);
}

static void step_output(struct requests *requests, struct peer *peer, bool *moved) {
    struct io *out = &peer->out;
    if (out->phase == IO_IDLE && (has(peer, REPLIES) || has(peer, SENDS_READY)))
        write_header(requests, peer, take_first(peer, has(peer, REPLIES) ? REPLIES : SENDS_READY));
    if (out->phase == IO_IDLE || !io_advance(requests, out, moved))
        return;
    struct transfer *send = out->transfer;
    if (send && out->phase == IO_IN_HEADER && !fits_header(send)) {
        out->phase = IO_IN_PAYLOAD;
        io_start(requests, out, true, peer->rank, send->data, send->bytes);
        return;
    }
    out->phase = IO_IDLE;
    peer->messages[1]++;
    out->transfer = NULL;
    if (send)
        transfer_end(requests, send, TUTTI_OK);
}

bool peer_step(struct requests *requests, struct peer *peer) {
    bool moved = false;
    if (peer->rank == requests->comm->rank || peer->is_dropped)
        return false;
    step_input(requests, peer, &moved);
    step_output(requests, peer, &moved);
    return moved;
}

/* The read of a header may be left over from a receive that another source has filled. */
bool peer_is_idle(const struct requests *requests, const struct peer *peer) {
    return peer->in.phase != IO_IN_PAYLOAD && peer->out.phase == IO_IDLE &&
           !expects_input(requests, peer) && !peer->is_drained && !has(peer, SENDS_READY) &&
           !has(peer, REPLIES);
}

static void end_or_free(struct requests *requests, struct transfer *transfer,
                        const struct error *error) {
    if (transfer && transfer->request)
        transfer_end(requests, transfer, error_raise(error));
    else
        free(transfer);
}

static void end_all(struct requests *requests, struct peer *peer, enum queue queue,
                    const struct error *error) {
    for (struct transfer *transfer; (transfer = take_first(peer, queue));)
        end_or_free(requests, transfer, error);
}

void peer_stop_receiving(struct requests *requests, struct peer *peer) {
    struct error error = error_of(FAIL(
        TUTTI_ERR_ABORTED, "rank %d destroyed its communicator before this transfer was matched",
        requests->comm->rank));
    any_source_end(requests, error_raise(&error));
    end_all(requests, peer, RECEIVES_POSTED, &error);
    if (peer->rank == requests->comm->rank)
        end_all(requests, peer, SENDS_ANNOUNCED, &error);
    for (struct transfer *arrival; (arrival = take_first(peer, ARRIVALS));)
        if (arrival->message == MESSAGE_ANNOUNCE && !peer->is_dropped)
            add(peer, REPLIES, arrival, MESSAGE_DECLINE);
        else
            free(arrival);
}

void peer_drop(struct requests *requests, struct peer *peer, tutti_status status) {
    struct error error = error_of(status);
    if (!requests->direct)
        progress_cancel_peer(&requests->progress, peer->rank);
    peer->is_dropped = true;
    peer->is_drained = peer->awaits_credit = false;
    struct io *ends[] = {&peer->in, &peer->out};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        end_or_free(requests, ends[i]->transfer, &error);
        *ends[i] = (struct io){0};
    }
    for (enum queue queue = 0; queue < PEER_QUEUES; queue++)
        if (queue != ARRIVALS)
            end_all(requests, peer, queue, &error);
}

void peer_free(struct peer *peer) {
    for (struct transfer *arrival; peer && (arrival = take_first(peer, ARRIVALS));)
        free(arrival);
    free(peer);
}
