/* Cuts messages into parcels, and takes each through the transport. Nothing here waits for a peer.
 */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "control/health/inquest.h"
#include "core/caller_queue.h"
#include "core/net/parcel.h"

/* Short enough that a slow link shows progress well within a timeout. */
#define PIECE_BYTES (4 * MIB)

/* The parcels that a line has under way. Receives that are known early keep a link busy. */
enum { DEPTH = 8, STAGED_DEPTH = 4 };

static bool is_on_gpu(const struct courier *courier) {
    return courier->local->staging != NULL;
}

/* Such a transport may use a move's memory between its functions, and so after a failure too. */
static bool keeps_pointers(const tutti_transport *transport) {
    return transport->start || transport->cancel;
}

/* Whether the transport gets only the library's own memory. */
static bool is_staged(const struct courier *courier) {
    return is_on_gpu(courier) || keeps_pointers(courier->transport);
}

size_t courier_staging_bytes(const struct courier *courier) {
    return is_staged(courier) ? (size_t)STAGING_SLOTS * STAGING_SLOT_BYTES : 0;
}

static bool lies_in(const void *address, const char *start, size_t bytes) {
    return start && (uintptr_t)address - (uintptr_t)start < bytes;
}

static bool needs_stage(const struct courier *courier, const struct parcel *parcel) {
    const struct local *local = courier->local;
    return !parcel->is_envelope && is_staged(courier) &&
           (is_on_gpu(courier) || !lies_in(parcel->data, local->scratch, local->scratch_bytes));
}

static struct line *line_of(struct courier *courier, const struct message *message) {
    int key = (message->peer * TUTTI_CHANNELS + message_channel(message)) * 2 + message->sends;
    int bucket = message->peer % LINE_BUCKETS;
    struct line *line = courier->lines[bucket];
    while (line && line->key != key)
        line = line->next;
    if (line)
        return line;
    if ((line = courier->spare_lines))
        courier->spare_lines = line->next;
    else if (!(line = malloc(sizeof *line)))
        return NULL;
    *line = (struct line){courier->lines[bucket], .key = key};
    courier->busy_buckets |= UINT64_C(1) << bucket;
    return courier->lines[bucket] = line;
}

static struct parcel *add_parcel(struct courier *courier, struct line *line,
                                 const struct message *message, struct extent part) {
    struct parcel *parcel = courier->spare_parcels;
    if (parcel)
        courier->spare_parcels = parcel->next;
    else if (!(parcel = malloc(sizeof *parcel)))
        return NULL;
    *parcel = (struct parcel){.move = {.size = sizeof(tutti_move),
                                       .peer = message->peer,
                                       .channel = message_channel(message),
                                       .sends = message->sends},
                              .data = part.bytes > 0 ? message->data + part.offset : NULL,
                              .bytes = part.bytes};
    *(line->first ? &line->last->next : &line->first) = parcel;
    line->last = parcel;
    line->unstarted = line->unstarted ? line->unstarted : parcel;
    return parcel;
}

tutti_status courier_post(struct courier *courier, const struct message *message,
                          const struct label *label, size_t *tally) {
    struct line *line = line_of(courier, message);
    struct extent whole = {0, message->bytes};
    size_t piece = is_staged(courier) ? STAGING_SLOT_BYTES : PIECE_BYTES, done = 0;
    size_t enclosed = whole.bytes <= sizeof((struct envelope *)0)->payload ? whole.bytes : 0;
    for (bool envelope = message->labelled; envelope || done < whole.bytes; envelope = false) {
        struct extent part = extent_part(whole, done, envelope ? enclosed : piece);
        struct parcel *parcel = line ? add_parcel(courier, line, message, part) : NULL;
        if (!parcel)
            return FAIL(TUTTI_ERR_SYSTEM, "could not allocate a message: %m");
        parcel->is_envelope = envelope;
        parcel->label = *label;
        parcel->tally = tally;
        ++*tally;
        done += part.bytes;
    }
    return TUTTI_OK;
}

/* STAGING_SLOTS if there is none. The lowest is the likeliest to be in the cache. */
static int free_slot(const struct courier *courier) {
    return __builtin_ctz(~courier->busy_slots);
}

/* To wait for a slot could deadlock, since those in use may wait for this very parcel. */
static char *take_stage(struct courier *courier, size_t bytes) {
    int slot = free_slot(courier);
    if (!courier->slots)
        courier->slots = is_on_gpu(courier)
                             ? courier->local->staging
                             : aligned_alloc(4 * KIB, courier_staging_bytes(courier));
    if (slot == STAGING_SLOTS || !courier->slots)
        return malloc(bytes);
    courier->busy_slots |= 1U << slot;
    return courier->slots + (size_t)slot * STAGING_SLOT_BYTES;
}

static void recycle(struct courier *courier, struct parcel *parcel) {
    if (lies_in(parcel->stage, courier->slots, courier_staging_bytes(courier)))
        courier->busy_slots &= ~(1U << (parcel->stage - courier->slots) / STAGING_SLOT_BYTES);
    else
        free(parcel->stage);
    parcel->next = courier->spare_parcels;
    courier->spare_parcels = parcel;
}

static tutti_status copy(struct courier *courier, void *to, const void *from, size_t bytes) {
    struct local *local = courier->local;
    if (bytes == 0 || to == from)
        return TUTTI_OK;
    return is_on_gpu(courier) ? local->ops->transfer(local, to, from, bytes)
                              : local->ops->copy(local, to, from, bytes, NULL);
}

/* Where the transport finds, or leaves, the parcel's part of the message. */
static char *payload_of(struct parcel *parcel) {
    return parcel->is_envelope ? parcel->envelope.payload : parcel->move.data;
}

static tutti_status start(struct courier *courier, struct parcel *parcel) {
    tutti_status status = TUTTI_OK;
    tutti_move *move = &parcel->move;
    move->data = parcel->data;
    move->bytes = parcel->bytes;
    if (parcel->is_envelope) {
        parcel->envelope.label = parcel->label;
        move->data = &parcel->envelope;
        move->bytes = sizeof parcel->envelope;
    } else if (needs_stage(courier, parcel)) {
        if (!(move->data = parcel->stage = take_stage(courier, parcel->bytes)))
            return error_from_errno("allocate staging memory");
    }
    if (move->sends)
        TRY(copy(courier, payload_of(parcel), parcel->data, parcel->bytes));
    if (courier->transport->start)
        TRY(courier->transport->start(courier->state, move));
done:
    return status;
}

static tutti_status deliver(struct courier *courier, struct parcel *parcel) {
    const struct label *received = &parcel->envelope.label;
    if (parcel->is_envelope && memcmp(received, &parcel->label, sizeof *received) != 0)
        return label_fail(courier->monitor, received, &parcel->label);
    return copy(courier, parcel->data, payload_of(parcel), parcel->bytes);
}

static tutti_status start_parcels(struct courier *courier, struct line *line) {
    int depth = is_staged(courier) ? STAGED_DEPTH : DEPTH;
    while (line->unstarted && line->started < depth && !line->awaits_envelope) {
        struct parcel *parcel = line->unstarted;
        /* Only a line's oldest parcel cannot wait for a slot. */
        if (line->started > 0 && free_slot(courier) == STAGING_SLOTS &&
            needs_stage(courier, parcel))
            break;
        tutti_status status = start(courier, parcel);
        if (status != TUTTI_OK)
            return status;
        line->awaits_envelope = parcel->is_envelope && !parcel->move.sends;
        line->unstarted = parcel->next;
        line->started++;
    }
    return TUTTI_OK;
}

static tutti_status step_line(struct courier *courier, struct line *line, bool *moved) {
    tutti_status status = TUTTI_OK;
    while (line->first && status == TUTTI_OK) {
        struct parcel *parcel = line->first;
        TRY(start_parcels(courier, line));
        TRY(courier->transport->advance(courier->state, &parcel->move));
        line->first = parcel->next;
        line->started--;
        line->awaits_envelope &= !parcel->is_envelope;
        --*parcel->tally;
        status = parcel->move.sends ? TUTTI_OK : deliver(courier, parcel);
        recycle(courier, parcel);
        *moved = true;
    }
done:
    return status == TUTTI_IN_PROGRESS ? TUTTI_OK : status;
}

static void retire(struct courier *courier, struct line **link) {
    struct line *line = *link;
    *link = line->next;
    line->next = courier->spare_lines;
    courier->spare_lines = line;
}

static tutti_status step_bucket(struct courier *courier, int bucket, bool *moved) {
    tutti_status status = TUTTI_OK;
    for (struct line **link = &courier->lines[bucket]; *link && status == TUTTI_OK;) {
        status = step_line(courier, *link, moved);
        if ((*link)->first)
            link = &(*link)->next;
        else
            retire(courier, link);
    }
    if (!courier->lines[bucket])
        courier->busy_buckets &= ~(UINT64_C(1) << bucket);
    return status;
}

struct step {
    struct courier *courier;
    bool moved;
};

/* The caller_queue's thread may not have the device current. */
static void step_all(void *argument) {
    struct step *step = argument;
    struct courier *courier = step->courier;
    struct device *device = courier->device;
    struct device_scope scope;
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status == TUTTI_OK) {
        pthread_mutex_lock(courier->lock);
        for (uint64_t rest = courier->busy_buckets; rest && status == TUTTI_OK; rest &= rest - 1)
            status = step_bucket(courier, __builtin_ctzll(rest), &step->moved);
        pthread_mutex_unlock(courier->lock);
        device->ops->leave(device, &scope);
    }
    if (status != TUTTI_OK)
        courier->failure = inquest_on_error(
            courier->monitor, tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND);
}

static void run_where_allowed(struct courier *courier, void (*work)(void *), void *argument) {
    if (courier->transport->flags & TUTTI_TRANSPORT_CALLING_THREAD)
        caller_queue_run(work, argument);
    else
        work(argument);
}

bool courier_step(struct courier *courier) {
    struct step step = {courier, false};
    if (courier->busy_buckets && courier->failure == TUTTI_OK)
        run_where_allowed(courier, step_all, &step);
    return step.moved;
}

static bool cancel(const struct courier *courier, struct parcel *parcel) {
    const tutti_transport *transport = courier->transport;
    return transport->cancel ? transport->cancel(courier->state, &parcel->move)
                             : !keeps_pointers(transport);
}

/* A parcel that the transport may still touch is never freed, and neither is its memory. */
static void cancel_line(struct courier *courier, struct line *line) {
    for (struct parcel *parcel = line->first, *next; parcel; parcel = next) {
        next = parcel->next;
        bool is_known = line->started-- > 0 && (courier->transport->start || parcel == line->first);
        if (!is_known || cancel(courier, parcel))
            recycle(courier, parcel);
        else if (!parcel->is_envelope && (is_on_gpu(courier) || !parcel->stage))
            courier->local->keep_memory = true;
    }
}

static void cancel_all(void *argument) {
    struct courier *courier = argument;
    pthread_mutex_lock(courier->lock);
    for (int bucket = 0; bucket < LINE_BUCKETS; bucket++)
        while (courier->lines[bucket]) {
            cancel_line(courier, courier->lines[bucket]);
            retire(courier, &courier->lines[bucket]);
        }
    pthread_mutex_unlock(courier->lock);
    courier->busy_buckets = 0;
    memset(courier->tallies, 0, sizeof courier->tallies);
}

void courier_cancel(struct courier *courier) {
    run_where_allowed(courier, cancel_all, courier);
}

void courier_cancel_peer(struct courier *courier, int peer) {
    pthread_mutex_lock(courier->lock);
    for (struct line **link = &courier->lines[peer % LINE_BUCKETS]; *link;) {
        if ((*link)->key / (2 * TUTTI_CHANNELS) != peer) {
            link = &(*link)->next;
            continue;
        }
        cancel_line(courier, *link);
        retire(courier, link);
    }
    pthread_mutex_unlock(courier->lock);
}

void courier_close(struct courier *courier) {
    if (courier->slots && !is_on_gpu(courier) && courier->busy_slots == 0)
        free(courier->slots);
    for (struct line *line = courier->spare_lines, *next; line; line = next) {
        next = line->next;
        free(line);
    }
    for (struct parcel *parcel = courier->spare_parcels, *next; parcel; parcel = next) {
        next = parcel->next;
        free(parcel);
    }
}
