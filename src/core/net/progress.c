/* Cuts messages into fragments, and takes each through the transport. Nothing here waits for a
   peer. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "control/health/monitor.h"
#include "core/net/fragment.h"

/* Short enough that a slow link shows progress well within a timeout. */
#define PIECE_BYTES (4 * MIB)

/* The fragments that a queue has under way. Receives that are known early keep a link busy. */
enum { DEPTH = 8, STAGED_DEPTH = 4 };

static bool is_on_gpu(const struct progress *progress) {
    return progress->local->staging != NULL;
}

/* Such a transport may use a move's memory between its functions, and so after a failure too. */
static bool keeps_pointers(const tutti_transport *transport) {
    return transport->start || transport->cancel;
}

/* Whether the transport gets only the library's own memory. */
static bool is_staged(const struct progress *progress) {
    return is_on_gpu(progress) || keeps_pointers(progress->transport);
}

size_t progress_staging_bytes(const struct progress *progress) {
    return is_staged(progress) ? (size_t)STAGING_SLOTS * STAGING_SLOT_BYTES : 0;
}

static bool lies_in(const void *address, const char *start, size_t bytes) {
    return start && (uintptr_t)address - (uintptr_t)start < bytes;
}

static bool needs_staging(const struct progress *progress, const struct fragment *fragment) {
    const struct local *local = progress->local;
    return !fragment->is_envelope && is_staged(progress) &&
           (is_on_gpu(progress) || !lies_in(fragment->data, local->scratch, local->scratch_bytes));
}

static struct move_queue *queue_of(struct progress *progress, const struct message *message) {
    int key = (message->peer * TUTTI_CHANNELS + message_channel(message)) * 2 + message->sends;
    int bucket = message->peer % QUEUE_BUCKETS;
    struct move_queue *queue = progress->queues[bucket];
    while (queue && queue->key != key)
        queue = queue->next;
    if (queue)
        return queue;
    if ((queue = progress->spare_queues))
        progress->spare_queues = queue->next;
    else if (!(queue = malloc(sizeof *queue)))
        return NULL;
    *queue = (struct move_queue){progress->queues[bucket], .key = key};
    progress->busy_buckets |= UINT64_C(1) << bucket;
    return progress->queues[bucket] = queue;
}

static struct fragment *add_fragment(struct progress *progress, struct move_queue *queue,
                                     const struct message *message, struct extent part) {
    struct fragment *fragment = progress->spare_fragments;
    if (fragment)
        progress->spare_fragments = fragment->next;
    else if (!(fragment = malloc(sizeof *fragment)))
        return NULL;
    *fragment = (struct fragment){.move = {.size = sizeof(tutti_move),
                                           .peer = message->peer,
                                           .channel = message_channel(message),
                                           .sends = message->sends},
                                  .data = part.bytes > 0 ? message->data + part.offset : NULL,
                                  .bytes = part.bytes};
    *(queue->first ? &queue->last->next : &queue->first) = fragment;
    queue->last = fragment;
    queue->unstarted = queue->unstarted ? queue->unstarted : fragment;
    return fragment;
}

tutti_status progress_post(struct progress *progress, const struct message *message,
                           const struct label *label, size_t *pending) {
    struct move_queue *queue = queue_of(progress, message);
    struct extent whole = {0, message->bytes};
    size_t piece = is_staged(progress) ? STAGING_SLOT_BYTES : PIECE_BYTES, done = 0;
    size_t enclosed = whole.bytes <= sizeof((struct envelope *)0)->payload ? whole.bytes : 0;
    for (bool envelope = message->labelled; envelope || done < whole.bytes; envelope = false) {
        struct extent part = extent_part(whole, done, envelope ? enclosed : piece);
        struct fragment *fragment = queue ? add_fragment(progress, queue, message, part) : NULL;
        if (!fragment)
            return FAIL(TUTTI_ERR_SYSTEM, "could not allocate a message: %m");
        fragment->is_envelope = envelope;
        fragment->label = *label;
        fragment->pending = pending;
        ++*pending;
        done += part.bytes;
    }
    return TUTTI_OK;
}

/* STAGING_SLOTS if there is none. The lowest is the likeliest to be in the cache. */
static int free_slot(const struct progress *progress) {
    return __builtin_ctz(~progress->busy_slots);
}

/* To wait for a slot could deadlock, since those in use may wait for this very fragment. */
static char *take_staging(struct progress *progress, size_t bytes) {
    int slot = free_slot(progress);
    if (!progress->slots)
        progress->slots = is_on_gpu(progress)
                              ? progress->local->staging
                              : aligned_alloc(4 * KIB, progress_staging_bytes(progress));
    if (slot == STAGING_SLOTS || !progress->slots)
        return malloc(bytes);
    progress->busy_slots |= 1U << slot;
    return progress->slots + (size_t)slot * STAGING_SLOT_BYTES;
}

static void recycle(struct progress *progress, struct fragment *fragment) {
    if (lies_in(fragment->staging, progress->slots, progress_staging_bytes(progress)))
        progress->busy_slots &= ~(1U << (fragment->staging - progress->slots) / STAGING_SLOT_BYTES);
    else
        free(fragment->staging);
    fragment->next = progress->spare_fragments;
    progress->spare_fragments = fragment;
}

static tutti_status copy(struct progress *progress, void *to, const void *from, size_t bytes) {
    struct local *local = progress->local;
    if (bytes == 0 || to == from)
        return TUTTI_OK;
    return is_on_gpu(progress) ? local->ops->transfer(local, to, from, bytes)
                               : local->ops->copy(local, to, from, bytes, NULL);
}

/* Where the transport finds, or leaves, the fragment's part of the message. */
static char *payload_of(struct fragment *fragment) {
    return fragment->is_envelope ? fragment->envelope.payload : fragment->move.data;
}

static tutti_status start(struct progress *progress, struct fragment *fragment) {
    tutti_status status = TUTTI_OK;
    tutti_move *move = &fragment->move;
    move->data = fragment->data;
    move->bytes = fragment->bytes;
    if (fragment->is_envelope) {
        fragment->envelope.label = fragment->label;
        move->data = &fragment->envelope;
        move->bytes = sizeof fragment->envelope;
    } else if (needs_staging(progress, fragment)) {
        if (!(move->data = fragment->staging = take_staging(progress, fragment->bytes)))
            return error_from_errno("allocate staging memory");
    }
    if (move->sends)
        TRY(copy(progress, payload_of(fragment), fragment->data, fragment->bytes));
    if (progress->transport->start)
        TRY(progress->transport->start(progress->state, move));
done:
    return status;
}

static tutti_status deliver(struct progress *progress, struct fragment *fragment) {
    const struct label *received = &fragment->envelope.label;
    if (fragment->is_envelope && memcmp(received, &fragment->label, sizeof *received) != 0)
        return label_mismatch(progress->monitor, received, &fragment->label, true);
    return copy(progress, fragment->data, payload_of(fragment), fragment->bytes);
}

static tutti_status start_fragments(struct progress *progress, struct move_queue *queue) {
    int depth = is_staged(progress) ? STAGED_DEPTH : DEPTH;
    while (queue->unstarted && queue->started < depth && !queue->awaits_envelope) {
        struct fragment *fragment = queue->unstarted;
        /* Only a queue's oldest fragment cannot wait for a slot. */
        if (queue->started > 0 && free_slot(progress) == STAGING_SLOTS &&
            needs_staging(progress, fragment))
            break;
        tutti_status status = start(progress, fragment);
        if (status != TUTTI_OK)
            return status;
        queue->awaits_envelope = fragment->is_envelope && !fragment->move.sends;
        queue->unstarted = fragment->next;
        queue->started++;
    }
    return TUTTI_OK;
}

static tutti_status step_queue(struct progress *progress, struct move_queue *queue, bool *moved) {
    tutti_status status = TUTTI_OK;
    while (queue->first && status == TUTTI_OK) {
        struct fragment *fragment = queue->first;
        TRY(start_fragments(progress, queue));
        TRY(progress->transport->advance(progress->state, &fragment->move));
        queue->first = fragment->next;
        queue->started--;
        queue->awaits_envelope &= !fragment->is_envelope;
        --*fragment->pending;
        status = fragment->move.sends ? TUTTI_OK : deliver(progress, fragment);
        recycle(progress, fragment);
        *moved = true;
    }
done:
    return status == TUTTI_IN_PROGRESS ? TUTTI_OK : status;
}

static void retire(struct progress *progress, struct move_queue **link) {
    struct move_queue *queue = *link;
    *link = queue->next;
    queue->next = progress->spare_queues;
    progress->spare_queues = queue;
}

static tutti_status step_bucket(struct progress *progress, int bucket, bool *moved) {
    tutti_status status = TUTTI_OK;
    for (struct move_queue **link = &progress->queues[bucket]; *link && status == TUTTI_OK;) {
        status = step_queue(progress, *link, moved);
        if ((*link)->first)
            link = &(*link)->next;
        else
            retire(progress, link);
    }
    if (!progress->queues[bucket])
        progress->busy_buckets &= ~(UINT64_C(1) << bucket);
    return status;
}

/* Staging copies block, which a capture on another thread must not forbid. */
bool progress_step(struct progress *progress) {
    struct device *device = progress->device;
    struct device_scope scope;
    bool moved = false;
    if (!progress->busy_buckets || progress->failure != TUTTI_OK)
        return false;
    tutti_status status = device->ops->enter(device, true, &scope);
    if (status == TUTTI_OK) {
        pthread_mutex_lock(progress->lock);
        for (uint64_t rest = progress->busy_buckets; rest && status == TUTTI_OK; rest &= rest - 1)
            status = step_bucket(progress, __builtin_ctzll(rest), &moved);
        pthread_mutex_unlock(progress->lock);
        device->ops->leave(device, &scope);
    }
    if (status != TUTTI_OK)
        progress->failure = diagnose_error(
            progress->monitor, tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND);
    return moved;
}

static bool cancel(const struct progress *progress, struct fragment *fragment) {
    const tutti_transport *transport = progress->transport;
    return transport->cancel ? transport->cancel(progress->state, &fragment->move)
                             : !keeps_pointers(transport);
}

/* A fragment that the transport may still touch is never freed, and neither is its memory. */
static void cancel_queue(struct progress *progress, struct move_queue *queue) {
    for (struct fragment *fragment = queue->first, *next; fragment; fragment = next) {
        next = fragment->next;
        bool is_known =
            queue->started-- > 0 && (progress->transport->start || fragment == queue->first);
        if (!is_known || cancel(progress, fragment))
            recycle(progress, fragment);
        else if (!fragment->is_envelope && (is_on_gpu(progress) || !fragment->staging))
            progress->local->keep_memory = true;
    }
}

void progress_cancel(struct progress *progress) {
    pthread_mutex_lock(progress->lock);
    for (int bucket = 0; bucket < QUEUE_BUCKETS; bucket++)
        while (progress->queues[bucket]) {
            cancel_queue(progress, progress->queues[bucket]);
            retire(progress, &progress->queues[bucket]);
        }
    pthread_mutex_unlock(progress->lock);
    progress->busy_buckets = 0;
    memset(progress->pending, 0, sizeof progress->pending);
}

void progress_cancel_peer(struct progress *progress, int peer) {
    pthread_mutex_lock(progress->lock);
    for (struct move_queue **link = &progress->queues[peer % QUEUE_BUCKETS]; *link;) {
        if ((*link)->key / (2 * TUTTI_CHANNELS) != peer) {
            link = &(*link)->next;
            continue;
        }
        cancel_queue(progress, *link);
        retire(progress, link);
    }
    pthread_mutex_unlock(progress->lock);
}

void progress_close(struct progress *progress) {
    if (progress->slots && !is_on_gpu(progress) && progress->busy_slots == 0)
        free(progress->slots);
    for (struct move_queue *queue = progress->spare_queues, *next; queue; queue = next) {
        next = queue->next;
        free(queue);
    }
    for (struct fragment *fragment = progress->spare_fragments, *next; fragment; fragment = next) {
        next = fragment->next;
        free(fragment);
    }
}
