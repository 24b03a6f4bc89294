/* Cuts messages into fragments, and takes each through the transport. Nothing here waits for a
   peer. */
#include <stdlib.h>
#include <string.h>

#include "control/health/monitor.h"
#include "core/net/staging.h"

/* Short enough that a slow link shows progress well within a timeout. */
#define PIECE_BYTES (4 * MIB)

/* The fragments that a queue has under way. Receives that are known early keep a link busy. */
enum { DEPTH = 8, SLOT_DEPTH = 4 };

static struct move_queue *queue_of(struct progress *progress, const struct message *message) {
    struct port *port = progress->port;
    int key = (message->peer * TUTTI_CHANNELS + message_channel(message)) * 2 + message->sends;
    int bucket = message->peer % QUEUE_BUCKETS;
    struct move_queue *queue = progress->queues[bucket];
    while (queue && queue->key != key)
        queue = queue->next;
    if (queue)
        return queue;
    if ((queue = port->spare_queues))
        port->spare_queues = queue->next;
    else if (!(queue = malloc(sizeof *queue)))
        return NULL;
    *queue = (struct move_queue){progress->queues[bucket], .key = key};
    progress->busy_buckets |= UINT64_C(1) << bucket;
    return progress->queues[bucket] = queue;
}

static const struct path *path_of(const struct port *port, const struct message *message) {
    const struct layout *layout = port->monitor->layout;
    if (message->peer == layout->rank)
        return &port->self;
    bool stays = call_is_pairwise(message->call) && layout_is_local(layout, message->peer);
    return stays ? &port->node : &port->network;
}

static struct fragment *add_fragment(struct port *port, struct move_queue *queue,
                                     const struct message *message, struct extent part) {
    struct fragment *fragment = port->spare_fragments;
    if (fragment)
        port->spare_fragments = fragment->next;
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

/* Each copy to or from a GPU has a fixed cost, so those fill a slot. */
static size_t piece_bytes(const struct port *port, const struct path *path) {
    size_t most = path_is_staged(port, path) ? STAGING_SLOT_BYTES : PIECE_BYTES;
    size_t wanted = port_is_on_gpu(port) ? 0 : path->transport->piece_bytes;
    return wanted > 0 ? min_size(wanted, most) : most;
}

/* The most of a message that such a fragment holds. An envelope that is not the message's only
   fragment stays empty, unless that would add a short move to others like it. */
static size_t room_in(const struct port *port, const struct path *path, enum fragment_kind kind,
                      size_t message_bytes) {
    if (kind == FRAGMENT_HEADER)
        return message_bytes;
    if (kind == FRAGMENT_PIECE)
        return piece_bytes(port, path);
    size_t room = path_envelope_bytes(path) - sizeof(struct label);
    return message_bytes <= room || piece_bytes(port, path) < 2 * room ? room : 0;
}

static bool add_fragments(struct progress *progress, const struct message *message,
                          const struct label *label, size_t *pending) {
    struct move_queue *queue = queue_of(progress, message);
    const struct path *path = path_of(progress->port, message);
    struct extent whole = {0, message->bytes};
    enum fragment_kind kind = label ? FRAGMENT_ENVELOPE : FRAGMENT_HEADER;
    kind = message->labelled ? kind : FRAGMENT_PIECE;
    for (size_t done = 0; kind != FRAGMENT_PIECE || done < whole.bytes; kind = FRAGMENT_PIECE) {
        struct extent part =
            extent_part(whole, done, room_in(progress->port, path, kind, whole.bytes));
        struct fragment *fragment =
            queue ? add_fragment(progress->port, queue, message, part) : NULL;
        if (!fragment)
            return false;
        fragment->path = path;
        fragment->kind = kind;
        if (label)
            fragment->label = *label;
        fragment->pending = pending;
        ++*pending;
        done += part.bytes;
    }
    return true;
}

tutti_status progress_post(struct progress *progress, const struct message *message,
                           const struct label *label, size_t *pending) {
    pthread_mutex_lock(&progress->port->lock);
    bool added = add_fragments(progress, message, label, pending);
    pthread_mutex_unlock(&progress->port->lock);
    progress->has_new_messages = true;
    return added ? TUTTI_OK : FAIL(TUTTI_ERR_SYSTEM, "could not allocate a message: %m");
}

static void recycle(struct port *port, struct fragment *fragment) {
    staging_give_back(port, fragment);
    fragment->next = port->spare_fragments;
    port->spare_fragments = fragment;
}

static size_t label_bytes(const struct fragment *fragment) {
    return fragment->kind == FRAGMENT_ENVELOPE ? sizeof fragment->label : 0;
}

/* Where the transport finds, or leaves, the fragment's part of the message. */
static char *payload_of(const struct fragment *fragment) {
    return (char *)fragment->move.data + label_bytes(fragment);
}

static tutti_status copy_payload(struct port *port, const struct fragment *fragment) {
    struct local *local = port->local;
    bool sends = fragment->move.sends;
    char *payload = payload_of(fragment);
    char *to = sends ? payload : fragment->data, *from = sends ? fragment->data : payload;
    if (fragment->bytes == 0 || to == from)
        return TUTTI_OK;
    if (port->proxy)
        return proxy_copy(port->proxy, payload, fragment->data, fragment->bytes, sends);
    return port_is_on_gpu(port) ? local->ops->transfer(local, to, from, fragment->bytes)
                                : local->ops->copy(local, to, from, fragment->bytes, NULL);
}

static tutti_status start(struct port *port, struct fragment *fragment) {
    tutti_status status = TUTTI_OK;
    const struct path *path = fragment->path;
    tutti_move *move = &fragment->move;
    size_t used = label_bytes(fragment) + fragment->bytes;
    bool is_exact = fragment->kind == FRAGMENT_PIECE || (move->sends && path_sends_short(path));
    if (staging_is_needed(port, fragment))
        TRY(staging_take(port, fragment));
    move->data = fragment->staging ? fragment->staging : fragment->data;
    move->bytes = is_exact ? used : path_envelope_bytes(path);
    if (move->sends) {
        memcpy(move->data, &fragment->label, label_bytes(fragment));
        memset((char *)move->data + used, 0, move->bytes - used);
        TRY(copy_payload(port, fragment));
    }
    if (path->transport->start)
        TRY(path->transport->start(path->state, move));
done:
    return status;
}

static tutti_status deliver(struct port *port, struct fragment *fragment) {
    if (memcmp(fragment->move.data, &fragment->label, label_bytes(fragment)) != 0)
        return label_mismatch(port->monitor, fragment->move.data, &fragment->label, true);
    return copy_payload(port, fragment);
}

static tutti_status start_fragments(struct port *port, struct move_queue *queue) {
    int depth = piece_bytes(port, queue->first->path) == STAGING_SLOT_BYTES ? SLOT_DEPTH : DEPTH;
    while (queue->unstarted && queue->started < depth && !queue->awaits_envelope) {
        struct fragment *fragment = queue->unstarted;
        /* Only a queue's oldest fragment cannot wait for a slot. */
        if (queue->started > 0 && staging_is_short(port, fragment))
            break;
        tutti_status status = start(port, fragment);
        if (status != TUTTI_OK)
            return status;
        queue->awaits_envelope = fragment->kind == FRAGMENT_ENVELOPE && !fragment->move.sends;
        queue->unstarted = fragment->next;
        queue->started++;
    }
    return TUTTI_OK;
}

static tutti_status step_queue(struct port *port, struct move_queue *queue, bool *moved) {
    tutti_status status = TUTTI_OK;
    while (queue->first && status == TUTTI_OK) {
        struct fragment *fragment = queue->first;
        TRY(start_fragments(port, queue));
        TRY(fragment->path->transport->advance(fragment->path->state, &fragment->move));
        queue->first = fragment->next;
        queue->started--;
        queue->awaits_envelope &= fragment->kind != FRAGMENT_ENVELOPE;
        --*fragment->pending;
        status = fragment->move.sends ? TUTTI_OK : deliver(port, fragment);
        recycle(port, fragment);
        *moved = true;
    }
done:
    return status == TUTTI_IN_PROGRESS ? TUTTI_OK : status;
}

static void retire(struct port *port, struct move_queue **link) {
    struct move_queue *queue = *link;
    *link = queue->next;
    queue->next = port->spare_queues;
    port->spare_queues = queue;
}

static tutti_status step_bucket(struct progress *progress, int bucket, bool *moved) {
    tutti_status status = TUTTI_OK;
    for (struct move_queue **link = &progress->queues[bucket]; *link && status == TUTTI_OK;) {
        status = step_queue(progress->port, *link, moved);
        if (!(*link)->first) {
            retire(progress->port, link);
            continue;
        }
        progress->awaits_network |=
            (*link)->first->path->transport == progress->port->network.transport;
        link = &(*link)->next;
    }
    if (!progress->queues[bucket])
        progress->busy_buckets &= ~(UINT64_C(1) << bucket);
    return status;
}

/* A send on a transport without `start` gets under way only as it advances. */
static tutti_status open_queue(struct port *port, struct move_queue *queue, bool *moved) {
    const struct fragment *first = queue->first;
    return first->move.sends && !first->path->transport->start ? step_queue(port, queue, moved)
                                                               : start_fragments(port, queue);
}

/* New messages go first, since to look for one may cost a system call, or give up the core. */
static tutti_status step_all(struct progress *progress, bool *moved) {
    tutti_status status = TUTTI_OK;
    uint64_t busy = progress->busy_buckets;
    for (uint64_t rest = progress->has_new_messages ? busy : 0; rest; rest &= rest - 1)
        for (struct move_queue *queue = progress->queues[__builtin_ctzll(rest)]; queue;
             queue = queue->next)
            TRY(open_queue(progress->port, queue, moved));
    progress->has_new_messages = progress->awaits_network = false;
    for (uint64_t rest = busy; rest; rest &= rest - 1)
        TRY(step_bucket(progress, __builtin_ctzll(rest), moved));
done:
    return status;
}

/* Staging copies block, which a capture on another thread must not forbid. The proxy's thread makes
 * no CUDA call. */
bool progress_step(struct progress *progress) {
    struct port *port = progress->port;
    struct device *device = port->device;
    struct device_scope scope;
    bool moved = false;
    if (!progress->busy_buckets || progress->failure != TUTTI_OK)
        return false;
    tutti_status status = port->proxy ? TUTTI_OK : device->ops->enter(device, true, &scope);
    if (status == TUTTI_OK) {
        pthread_mutex_lock(&port->lock);
        status = step_all(progress, &moved);
        pthread_mutex_unlock(&port->lock);
        if (!port->proxy)
            device->ops->leave(device, &scope);
    }
    if (status != TUTTI_OK)
        progress->failure = diagnose_error(
            port->monitor, tutti_status_is_fatal(status) ? status : TUTTI_ERR_BACKEND);
    return moved;
}

static bool cancel(struct fragment *fragment) {
    const struct path *path = fragment->path;
    return path->transport->cancel ? path->transport->cancel(path->state, &fragment->move)
                                   : !path_keeps_pointers(path);
}

/* A fragment that the transport may still touch is never freed, and neither is its memory. */
static void cancel_queue(struct port *port, struct move_queue *queue) {
    for (struct fragment *fragment = queue->first, *next; fragment; fragment = next) {
        next = fragment->next;
        bool is_known =
            queue->started-- > 0 && (fragment->path->transport->start || fragment == queue->first);
        if (!is_known || cancel(fragment))
            recycle(port, fragment);
        else
            staging_abandon(port, fragment);
    }
}

void progress_cancel(struct progress *progress) {
    struct port *port = progress->port;
    pthread_mutex_lock(&port->lock);
    for (int bucket = 0; bucket < QUEUE_BUCKETS; bucket++)
        while (progress->queues[bucket]) {
            cancel_queue(port, progress->queues[bucket]);
            retire(port, &progress->queues[bucket]);
        }
    pthread_mutex_unlock(&port->lock);
    progress->busy_buckets = 0;
    memset(progress->pending, 0, sizeof progress->pending);
}

void progress_cancel_peer(struct progress *progress, int peer) {
    struct port *port = progress->port;
    pthread_mutex_lock(&port->lock);
    for (struct move_queue **link = &progress->queues[peer % QUEUE_BUCKETS]; *link;) {
        if ((*link)->key / (2 * TUTTI_CHANNELS) != peer) {
            link = &(*link)->next;
            continue;
        }
        cancel_queue(port, *link);
        retire(port, link);
    }
    pthread_mutex_unlock(&port->lock);
}

void port_close(struct port *port) {
    staging_close(port);
    loopback_clear(&port->loopback);
    for (struct move_queue *queue = port->spare_queues, *next; queue; queue = next) {
        next = queue->next;
        free(queue);
    }
    for (struct fragment *fragment = port->spare_fragments, *next; fragment; fragment = next) {
        next = fragment->next;
        free(fragment);
    }
}
