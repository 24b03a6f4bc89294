/* Makes, repairs and closes a rank's links. */
#include "control/oob/links.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

/* A rank that has not answered by then may have stopped, and others are tried beside it. */
#define ANSWER_TIME (200 * MILLISECOND)
/* The longest that a rank which leaves waits for other links, or for anything after a failure. */
#define LINGER_TIME SECOND
enum { PARTNERS = 2, MAX_PENDING = 16 };

struct link *links_find(const struct peers *peers, int rank) {
    struct link *link = peers->links;
    while (link && link->rank != rank)
        link = link->next;
    return link;
}

/* NULL without memory. */
static struct link *link_to(struct peers *peers, int rank) {
    struct link *link = links_find(peers, rank);
    if (!link && (link = malloc(sizeof *link))) {
        int node = peers->layout->node_of[rank];
        *link = (struct link){peers->links, &peers->handler, rank, node, .started_at = clock_now()};
        peers->links = link;
    }
    return link;
}

void link_send(struct link *link, uint32_t kind, uint64_t subject, const void *body, size_t bytes) {
    const struct handler *own = link->own;
    struct frame frame = {kind, (uint32_t)bytes, subject, own->tag, own->rank, link->rank};
    conn_post(&link->out->conn, frame, body);
    if (link->out->conn.unsent)
        process_wake(NULL);
}

void links_send(const struct peers *peers, uint32_t kind, uint64_t subject, const void *body,
                size_t bytes) {
    for (struct link *link = peers->links; link; link = link->next)
        if (link_is_open(link))
            link_send(link, kind, subject, body, bytes);
}

/* To a rank that seems gone too, since only its direction may have broken. */
void links_send_failure(const struct peers *peers) {
    for (struct link *link = peers->links; link; link = link->next)
        if (peers_status(peers) != TUTTI_OK && link->is_up && !link->has_failure) {
            link_send(link, FRAME_FAILURE, 0, &peers->state->failure, failure_bytes(peers->layout));
            link->has_failure = true;
        }
}

void links_abort_splits(const struct peers *peers, uint64_t range) {
    _Atomic uint64_t *entry = &peers->state->aborted_splits[(range >> SPLIT_SHIFT) % 2];
    for (uint64_t known = atomic_load(entry); known < range;)
        if (atomic_compare_exchange_weak(entry, &known, range)) {
            links_send(peers, FRAME_SPLIT_ABORTED, range, "", 0);
            peers_wake_sleepers(peers);
        }
}

/* The orderly end of a connection proves that no vote came after the last hello. So one whose
   hello is still queued here must not end in order. */
static void greet(const struct peers *peers, struct link *link) {
    link_send(link, FRAME_HELLO, peers->has_voted, "", 0);
    if (peers->has_voted && link->out->conn.unsent)
        conn_reset_on_close(&link->out->conn);
    link->was_greeted = true;
    link->is_up |= link->in != NULL;
}

static void greet_new_links(struct peers *peers) {
    for (struct link *link = peers->links; link; link = link->next) {
        if (!link->out && !link->is_gone && peers->contacts && peers->contacts[link->rank].process)
            link->out = connection_to(peers->contacts[link->rank],
                                      peers->nodes[link->node].addresses, peers->job->key);
        if (link->out && conn_works(&link->out->conn) && !link->was_greeted && !link->is_gone)
            greet(peers, link);
    }
}

void links_start_repairs(struct peers *peers) {
    context_lock();
    peers->repairs_links = peers->contacts != NULL;
    context_unlock();
}

void links_set_voted(struct peers *peers, bool has_voted) {
    context_lock();
    peers->has_voted = has_voted;
    for (struct link *link = peers->links; link; link = link->next)
        if (link->was_greeted)
            greet(peers, link);
    context_unlock();
}

static bool is_broken(const struct link *link) {
    return link->is_gone || (link->out && !link->out->dialer && !conn_works(&link->out->conn));
}

/* The i-th choice of a local rank among those of a node of `size`, if it is below that. */
static int choice(int local_rank, int size, int i) {
    return local_rank % size ^ i;
}

static bool is_first_choice(int local_rank, int size, int other) {
    return other == choice(local_rank, size, 0) || other == choice(local_rank, size, 1) ||
           (other == 0 && choice(local_rank, size, 1) >= size);
}

/* TUTTI_OK if a link to the node works, TUTTI_IN_PROGRESS if one may soon, or else an error. */
static tutti_status repair(struct peers *peers, int node) {
    int size = layout_local_size(peers->layout, node), added = 0, pending = 0;
    bool is_recent = false;
    if (peers_node_has_left(peers, node))
        return TUTTI_ERR_PEER_LOST;
    for (const struct link *link = peers->links; link; link = link->next) {
        if (link->node == node && link->is_up && !is_broken(link) &&
            !peers_has_left(peers, link->rank))
            return TUTTI_OK;
        bool is_pending = !link->is_up && !is_broken(link);
        pending += is_pending;
        is_recent |=
            is_pending && link->node == node && clock_now() - link->started_at < ANSWER_TIME;
    }
    if (is_recent || pending >= MAX_PENDING)
        return TUTTI_IN_PROGRESS;
    for (int i = 0; i < TUTTI_MAX_NODE_RANKS && added < PARTNERS; i++) {
        int local = choice(peers->layout->local_rank, size, i);
        int rank = layout_ranks(peers->layout, node)[local % size];
        added += local < size && !peers_has_left(peers, rank) && !links_find(peers, rank) &&
                 link_to(peers, rank);
    }
    return added ? TUTTI_IN_PROGRESS : TUTTI_ERR_PEER_LOST;
}

/* A node that has left goes on passing news until the later ones have found another way up. */
void links_update(struct peers *peers) {
    const struct layout *layout = peers->layout;
    bool has_parent = peers->repairs_links && layout->node > 0;
    tutti_status way_up = has_parent ? repair(peers, tree_parent(layout->node)) : TUTTI_OK;
    for (int node = layout->node - 1; node >= 0 && way_up == TUTTI_ERR_PEER_LOST; node--)
        way_up = repair(peers, node);
    for (int edge = 1; peers->repairs_links && edge <= tree_children(layout); edge++)
        repair(peers, tree_neighbour(layout, layout->node, edge));
    greet_new_links(peers);
    links_send_failure(peers);
    for (struct link *link = peers->links; link && way_up != TUTTI_IN_PROGRESS; link = link->next)
        if (link_is_open(link) && link->node < layout->node && !link->was_released &&
            peers_node_has_left(peers, link->node)) {
            link_send(link, FRAME_RELEASE, 0, "", 0);
            link->was_released = true;
        }
}

static void note_end(const struct peers *peers, struct link *link, int error, bool said_goodbye) {
    struct node_sets *sets = &peers->sets[link->node];
    int local = peers->layout->local_rank_of[link->rank];
    link->in = NULL;
    link->is_gone = true;
    link->error = error == EPIPE || error == ECONNRESET ? 0 : error;
    if (error == EPIPE && !link->has_voted)
        atomic_rank_set_add(&sets->ended_unvoted, local);
    if (!link->error && !said_goodbye)
        atomic_rank_set_add(&sets->dead, local);
}

/* In set-up, a rank that is unknown has yet to come, and greets this one when it does. */
bool links_receive(struct peers *peers, struct connection *from, const struct frame *frame,
                   const void *body) {
    const struct layout *layout = peers->layout;
    for (struct link *link = peers->links; link && frame->kind == FRAME_CLOSED; link = link->next)
        if (link->in == from)
            note_end(peers, link, from->conn.error, false);
    if (frame->kind == FRAME_CLOSED || frame->from < 0 || frame->from >= layout->size ||
        layout_is_local(layout, frame->from))
        return frame->kind == FRAME_CLOSED;
    struct link *link = links_find(peers, frame->from);
    link = link || frame->kind != FRAME_HELLO ? link : link_to(peers, frame->from);
    if (!link)
        return true;
    switch (frame->kind) {
    case FRAME_HELLO:
        link->was_greeted &= link->is_up; /* since an earlier hello may have come too soon */
        link->in = link->is_gone ? NULL : from;
        link->has_voted = frame->subject;
        break;
    case FRAME_UNKNOWN: link->is_gone |= peers->repairs_links && !link->in; break;
    case FRAME_GOODBYE: note_end(peers, link, link->in ? EPIPE : ECONNRESET, true); break;
    case FRAME_RELEASE: link->has_released = true; break;
    case FRAME_OOB:
        *from->message = (struct received_frame){peers->messages, *frame};
        peers->messages = from->message;
        from->message = NULL;
        break;
    case FRAME_SPLIT_ABORTED: links_abort_splits(peers, frame->subject); break;
    case FRAME_EVICTION: atomic_fetch_or(&peers->state->eviction, frame->subject); break;
    case FRAME_FAILURE:
        if (frame->bytes != failure_bytes(layout) ||
            (int)((const struct failure *)body)->error.status < TUTTI_ERR_ARGUMENT)
            return false;
        link->has_failure = true;
        peers_adopt_failure(peers, body);
        break;
    default: return false;
    }
    return true;
}

/* Both ends work out the same pairs, so each waits for all of its own. */
static bool add_first_links(struct peers *peers, int node) {
    const struct layout *layout = peers->layout;
    int size = layout_local_size(layout, node), own = layout->local_rank;
    for (int local = 0; local < size; local++)
        if ((is_first_choice(own, size, local) ||
             is_first_choice(local, layout->local_size, own)) &&
            !link_to(peers, layout_ranks(layout, node)[local]))
            return false;
    return true;
}

/* Of one that is not up. */
static tutti_status check_link(const struct peers *peers, const struct link *link, bool is_late) {
    const struct layout *layout = peers->layout;
    if (!link->out)
        return errno = ENOMEM, error_from_errno("allocate a connection");
    if (!is_late && !is_broken(link))
        return TUTTI_IN_PROGRESS;
    const struct connection *out = link->out;
    tutti_status status = out->dialer ? dialer_explain(out->dialer) : error_raise(&out->dial_error);
    if (status_is_shortage(status))
        return status;
    if (status == TUTTI_OK && is_broken(link))
        return FAIL(TUTTI_ERR_PEER_LOST, "rank %d went away during set-up", link->rank);
    if (status == TUTTI_OK)
        status = FAIL(TUTTI_ERR_TIMEOUT, "rank %d did not call back", link->rank);
    return FAIL(status, "%s could not reach %s: %s; %s", name_node(layout, layout->node).text,
                name_node(layout, link->node).text, tutti_last_error(),
                "set TUTTI_SOCKET_IFNAME to an interface that joins the nodes");
}

static tutti_status check_links(struct peers *peers, bool is_late) {
    tutti_status status = TUTTI_OK;
    greet_new_links(peers);
    for (struct link *link = peers->links; link && status <= TUTTI_IN_PROGRESS; link = link->next)
        status = link->is_up ? status : check_link(peers, link, is_late);
    return status == TUTTI_IN_PROGRESS && connections_shortage() ? connections_shortage() : status;
}

tutti_status links_connect(struct peers *peers, struct deadline deadline) {
    tutti_status status = TUTTI_OK;
    context_lock();
    for (int edge = 0, node; edge < TREE_EDGES; edge++)
        if ((node = tree_neighbour(peers->layout, peers->layout->node, edge)) >= 0 &&
            !add_first_links(peers, node))
            TRY(error_from_errno("allocate a link"));
    while ((status = check_links(peers, clock_now() > deadline.at)) == TUTTI_IN_PROGRESS) {
        context_wait(INTERRUPT_PERIOD);
        context_unlock();
        status = interrupt_check(deadline.interrupt);
        context_lock();
        TRY(status);
    }
done:
    context_unlock();
    return status;
}

/* Until its node has left, the node's other ranks pass on the departure, but perhaps no failure. */
static bool is_still_needed(const struct peers *peers) {
    const struct layout *layout = peers->layout;
    bool is_last = peers_node_has_left(peers, layout->node), has_failed = peers_status(peers);
    for (const struct link *link = peers->links; link && (is_last || has_failed);
         link = link->next) {
        bool relays = !has_failed && layout->nodes > 2 && link->node > layout->node;
        if (link->out && !is_broken(link) && (!link->has_news || (relays && !link->has_released)))
            return true;
    }
    return false;
}

/* Once the process has gone, the kernel does not keep unsent bytes for long. */
static bool has_backlog(const struct peers *peers) {
    for (const struct link *link = peers->links; link; link = link->next)
        if (link->was_greeted && !link->is_gone && conn_has_backlog(&link->out->conn))
            return true;
    return false;
}

void links_close(struct peers *peers, int64_t timeout) {
    int64_t start = clock_now();
    context_lock();
    while (is_still_needed(peers) && clock_now() - start < time_clamp(timeout, 0, LINGER_TIME))
        context_wait(INTERRUPT_PERIOD);
    peers->repairs_links = false;
    for (struct link *link = peers->links; link; link = link->next)
        if (link->was_greeted)
            link_send(link, FRAME_GOODBYE, 0, "", 0);
    if (peers_has_left(peers, peers->layout->rank))
        peers->handler.tag = 0; /* so that it is unknown to those who call */
    while (has_backlog(peers) &&
           clock_now() - start < LINGER_TIME + (peers_status(peers) ? 0 : timeout))
        context_wait(time_clamp((clock_now() - start) / 16, MILLISECOND, INTERRUPT_PERIOD));
    for (struct link *link; (link = peers->links); free(link)) {
        peers->links = link->next;
        if (link->out)
            connection_release(link->out);
    }
    context_unlock();
}
