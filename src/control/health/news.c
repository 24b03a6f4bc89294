/* Carries departures, requests for snapshots, and snapshots between the nodes. Nothing is sent
   while nothing changes. */
#include <stdlib.h>

#include "base/numbers.h"
#include "control/health/monitor.h"
#include "control/oob/links.h"

/* Snapshots never cease, and would pile up for a node that stays stopped. A diagnosis asks anew.
   This is several times what one of 8,192 ranks sends. */
#define MAX_BACKLOG (16 * MIB)

/* The bodies of FRAME_DEPARTURES and FRAME_SNAPSHOTS, whose subject is a node. A record for each of
   its ranks follows. FRAME_DIAGNOSE has its serial number as its subject, and the call. */
struct departures_head {
    struct rank_set left, saw_failure;
};

struct snapshots_head {
    uint64_t serial, goes_everywhere;
};

static size_t body_bytes(const struct layout *layout, int node, uint32_t kind) {
    size_t ranks = (size_t)layout_local_size(layout, node);
    if (kind == FRAME_SNAPSHOTS)
        return sizeof(struct snapshots_head) + ranks * snapshot_bytes(layout);
    return sizeof(struct departures_head) + ranks * departure_bytes(layout);
}

/* A failure goes first, so that nobody takes the departure that follows it for the cause. */
static void send_departures(struct monitor *monitor, int node, bool has_new_links) {
    struct peers *peers = &monitor->peers;
    struct departures_head head = {peers_left(peers, node),
                                   atomic_rank_set_load(&peers->sets[node].saw_failure)};
    unsigned char body[sizeof head + TRACKED_PEERS * sizeof(struct departure)]; /* the longest */
    int count = rank_set_count(head.left) + rank_set_count(head.saw_failure);   /* they only grow */
    bool is_news = count != monitor->news.sent_counts[node];
    size_t each = departure_bytes(peers->layout), bytes = sizeof head;
    if (count == 0 || !(is_news || has_new_links))
        return;
    monitor->news.sent_counts[node] = (uint16_t)count;
    memcpy(body, &head, sizeof head);
    for (int local = 0; local < layout_local_size(peers->layout, node); local++, bytes += each) {
        struct departure departure = {0};
        health_departure(peers, layout_ranks(peers->layout, node)[local], &departure);
        memcpy(body + bytes, &departure, each);
    }
    links_send_failure(peers);
    for (struct link *link = peers->links; link; link = link->next)
        if (link_is_open(link) && link->node != node && (is_news || !link->has_news))
            link_send(link, FRAME_DEPARTURES, node, body, bytes);
}

static void receive_departures(struct peers *peers, int node, const unsigned char *body) {
    const struct departures_head *head = (const void *)body;
    struct rank_set all = layout_all(peers->layout, node);
    struct rank_set left = rank_set_intersect(head->left, all);
    size_t each = departure_bytes(peers->layout);
    FOR_EACH_RANK_IN (left, local)
        if (!atomic_rank_set_has(&peers->sets[node].left, local))
            memcpy(health_remote_departure(peers, layout_ranks(peers->layout, node)[local]),
                   body + sizeof *head + (size_t)local * each, each);
    atomic_rank_set_merge(&peers->sets[node].left, left);
    if (atomic_rank_set_merge(&peers->sets[node].saw_failure,
                              rank_set_intersect(head->saw_failure, all)))
        peers_announce(peers);
}

static void pass_snapshots(struct peers *peers, int except, int node, const void *body) {
    size_t bytes = body_bytes(peers->layout, node, FRAME_SNAPSHOTS);
    for (struct link *link = peers->links; link; link = link->next)
        if (link_is_open(link) && link->node != except && link->out->conn.unsent_end < MAX_BACKLOG)
            link_send(link, FRAME_SNAPSHOTS, node, body, bytes);
}

/* They come on several links. The rank that has them first stores them, and passes them on. If
   another rank is storing older ones, it gets these next. */
static void receive_snapshots(struct peers *peers, int from, int node, const unsigned char *body) {
    const struct layout *layout = peers->layout;
    const struct snapshots_head *head = (const void *)body;
    struct remote_node *remote = health_remote_node(peers, node);
    uint64_t version = atomic_load(&remote->version);
    if (version % 2 == 1 || version >= 2 * head->serial ||
        !atomic_compare_exchange_strong(&remote->version, &version, version + 1))
        return;
    for (size_t i = 0, each = snapshot_bytes(layout); (int)i < layout_local_size(layout, node); i++)
        seqlock_write(health_remote_snapshot(peers, layout_ranks(layout, node)[i]),
                      body + sizeof *head + i * each, each);
    atomic_store(&remote->came_at, clock_monotonic());
    atomic_store(&remote->version, 2 * head->serial);
    if (head->goes_everywhere)
        pass_snapshots(peers, layout->node_of[from], node, body);
}

/* The node's first running rank sends them when they change. So does the first rank to see a new
   request, and one that leaves. Outside a diagnosis, a large job's go only to the next node,
   unless a rank waits in a rooted call, which the ranks near it may have finished, is calls behind
   them, or has a new summary. */
static void send_snapshots(struct monitor *monitor) {
    struct peers *peers = &monitor->peers;
    const struct layout *layout = peers->layout;
    struct node_health *health = health_of(peers);
    struct snapshots_head *head = monitor->news.snapshots;
    uint64_t diagnoses = atomic_load(&health->diagnoses);
    bool is_asked = atomic_exchange(&health->answered, diagnoses) != diagnoses;
    bool differs = false, is_first = true, is_blocked = false;
    bool waits_for_root = false, is_behind = false, may_be_apart = false, has_summary = false;
    size_t each = snapshot_bytes(layout);
    for (int local = 0; local < layout->local_size; local++) {
        struct snapshot snapshot = health_latest_snapshot(peers, layout_global_rank(layout, local));
        unsigned char *sent = (unsigned char *)(head + 1) + (size_t)local * each;
        is_first &= local >= layout->local_rank || snapshot.has_stopped || snapshot.has_left;
        if (!is_first && !is_asked && !peers_has_left(peers, layout->rank))
            return;
        const struct wait_info *wait = &snapshot.waits[0];
        is_blocked |= (tracks_peers(layout) && snapshot.blocked) || wait->is_waiting;
        waits_for_root |= wait->is_described && collective_has_root(wait->call.kind);
        is_behind |= snapshot.dequeued + 1 < monitor->news.awaited_call;
        may_be_apart |= snapshot.dequeued < snapshot.begun[BLOCKED_IN_CALL] ||
                        (snapshot.has_last &&
                         (collective_has_root(snapshot.last.kind) || snapshot.last.kind == RECV));
        has_summary |= memcmp(sent, (unsigned char *)&snapshot, sizeof snapshot.summary) != 0;
        differs |= memcmp(sent, (unsigned char *)&snapshot, each) != 0;
        memcpy(sent, &snapshot, each);
    }
    bool goes_far =
        tracks_peers(layout) || ((waits_for_root || is_behind) && !monitor->has_gpu_transport);
    *head = (struct snapshots_head){0, goes_far || has_summary || health_is_asked(peers)};
    bool is_wanted =
        is_blocked || monitor->news.was_blocked || may_be_apart || monitor->has_gpu_transport;
    if (is_asked || has_summary || (differs && (is_wanted || health_is_asked(peers)))) {
        head->serial = atomic_fetch_add(&health->snapshots_sent, 1) + 1;
        pass_snapshots(peers, -1, layout->node, head);
    }
    monitor->news.was_blocked = is_blocked;
}

tutti_status news_open(struct news *news, const struct layout *layout) {
    size_t bytes = body_bytes(layout, layout->node, FRAME_SNAPSHOTS);
    if (layout->nodes > 1 && !(news->snapshots = calloc(1, bytes + 2 * (size_t)layout->nodes)))
        return error_from_errno("allocate a node's snapshots");
    news->sent_counts = layout->nodes > 1 ? (uint16_t *)news->snapshots + bytes / 2 : NULL;
    return TUTTI_OK;
}

void news_send(struct monitor *monitor) {
    struct peers *peers = &monitor->peers;
    uint64_t diagnoses = atomic_load(&health_of(peers)->diagnoses);
    uint64_t asked = atomic_load(&health_of(peers)->asked);
    bool has_new_links = false;
    context_lock();
    links_update(peers);
    for (const struct link *link = peers->links; link; link = link->next)
        has_new_links |= link_is_open(link) && !link->has_news;
    if (peers->links && monitor->news.snapshots) {
        if (diagnoses != monitor->news.sent_diagnoses)
            links_send(peers, FRAME_DIAGNOSE, diagnoses, &asked, sizeof asked);
        monitor->news.sent_diagnoses = diagnoses;
        send_snapshots(monitor);
        for (int node = 0; node < peers->layout->nodes; node++)
            send_departures(monitor, node, has_new_links);
    }
    for (struct link *link = peers->links; link; link = link->next)
        link->has_news = link->is_up;
    context_unlock();
}

bool news_receive(struct handler *handler, struct connection *from, const struct frame *frame,
                  const void *body) {
    struct peers *peers = (struct peers *)handler;
    const struct layout *layout = peers->layout;
    if (frame->kind < FRAME_DEPARTURES)
        return links_receive(peers, from, frame, body);
    if (frame->kind == FRAME_DIAGNOSE && frame->bytes == sizeof(uint64_t) && frame->subject > 0) {
        health_ask_for_snapshots(peers, *(const uint64_t *)body, frame->subject);
        return true;
    }
    int node = (int)frame->subject;
    if (frame->kind == FRAME_DIAGNOSE || frame->kind > FRAME_SNAPSHOTS || frame->from < 0 ||
        frame->from >= layout->size || frame->subject >= (uint64_t)layout->nodes ||
        frame->bytes != body_bytes(layout, node, frame->kind))
        return false;
    if (node != layout->node && frame->kind == FRAME_SNAPSHOTS)
        receive_snapshots(peers, frame->from, node, body);
    else if (node != layout->node)
        receive_departures(peers, node, body);
    return true;
}
