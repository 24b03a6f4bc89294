/* The calls whose bytes go straight from their sender to their one receiver. */
#include <string.h>

#include "base/numbers.h"
#include "core/net/compose.h"
#include "core/net/local_phase.h"

/* The peers that an alltoall serves at once. */
enum { WINDOW = 64 };

/* A pointer is NULL where a call has no bytes. */
static char *at(const void *buffer, struct extent extent) {
    return extent.bytes > 0 ? (char *)buffer + extent.offset : NULL;
}

/* The ranks whose bytes for each other need no message: this one, or its node's if their shares lie
   side by side, so that a local phase can move them. */
static struct rank_range near_ranks(const struct net *net, const struct call *call) {
    const struct layout *layout = net->layout;
    int first = layout_global_rank(layout, 0), count = layout->local_size;
    bool has_phase = net->is_hierarchical && net->device->ordinal == TUTTI_HOST && !call->table &&
                     layout_global_rank(layout, count - 1) == first + count - 1;
    return has_phase ? (struct rank_range){first, count} : (struct rank_range){layout->rank, 1};
}

static struct message outgoing(const struct net *net, const struct call *call,
                               const struct flow *flow, int peer) {
    struct extent extent = flow_outgoing(flow, call->table, peer, net->layout->size);
    return (struct message){call, peer, true, at(call->send, extent), extent.bytes, true};
}

static struct message incoming(const struct net *net, const struct call *call,
                               const struct flow *flow, int peer) {
    const struct layout *layout = net->layout;
    struct extent extent = flow_incoming(flow, call->table, peer, layout->rank, layout->size);
    return (struct message){call, peer, false, at(call->recv, extent), extent.bytes, true};
}

tutti_status exchange_with_self(const struct net *net, struct message sent, struct message received,
                                tutti_stream stream) {
    uint64_t number = call_is_pairwise(sent.call) ? 0 : net->number;
    struct label theirs = label_of(&sent, sent.peer, number),
                 ours = label_of(&received, sent.peer, number);
    if (memcmp(&theirs, &ours, sizeof ours) != 0)
        return label_mismatch(net->monitor, &theirs, &ours, true);
    if (sent.bytes == 0 || sent.data == received.data)
        return TUTTI_OK;
    return net->local->ops->copy(net->local, received.data, sent.data, sent.bytes, stream);
}

/* Only an alltoallv's ends do not both know that a message is empty. */
static void post_unless_empty(struct net *net, struct message message) {
    if (message.bytes > 0 || message.call->signature.kind == ALLTOALLV)
        compose_post(net, message);
}

static void post_all(struct net *net, const struct call *call, const struct flow *flow) {
    int rank = net->layout->rank, ranks = net->layout->size;
    bool sends = range_holds(flow->senders, rank, ranks),
         receives = range_holds(flow->receivers, rank, ranks);
    struct rank_range near = near_ranks(net, call);
    for (int i = 1; i < ranks; i++) {
        int to = peer_after(rank, i, ranks), from = peer_after(rank, ranks - i, ranks);
        if (receives && range_holds(flow->senders, from, ranks) && !range_holds(near, from, ranks))
            post_unless_empty(net, incoming(net, call, flow, from));
        if (sends && range_holds(flow->receivers, to, ranks) && !range_holds(near, to, ranks))
            post_unless_empty(net, outgoing(net, call, flow, to));
    }
}

/* Swaps `part` of a share with the partners of some rounds. In round r, ranks that add up to r are
   partners. A rank that works in place sends from a copy in `room`. */
static void swap(struct net *net, const struct call *call, struct rank_range rounds,
                 struct extent part, char *room) {
    int rank = net->layout->rank, ranks = net->layout->size;
    bool in_place = call->send == call->recv;
    struct rank_range near = near_ranks(net, call);
    for (int posts = !in_place; posts < 2; posts++)
        for (int i = 0; i < rounds.count; i++) {
            int peer = peer_after(rounds.first + i, ranks - rank, ranks);
            size_t offset = (size_t)peer * call->bytes + part.offset;
            char *place = (char *)call->recv + offset;
            char *source = in_place ? room + (size_t)i * part.bytes : (char *)call->send + offset;
            bool first = part.offset == 0;
            if (range_holds(near, peer, ranks))
                continue;
            if (posts) {
                compose_post(net, (struct message){call, peer, false, place, part.bytes, first});
                compose_post(net, (struct message){call, peer, true, source, part.bytes, first});
            } else {
                compose_copy(net, source, place, part.bytes);
            }
        }
}

/* Any rank may be in place, so all cut their shares to fit the scratch. A queued batch has finished
   before the next one's copies start, so only a polled transport needs two halves. */
static void swap_all(struct net *net, const struct call *call) {
    int ranks = net->layout->size, window = ranks < WINDOW ? ranks : WINDOW;
    size_t areas = net->is_queued ? AREAS : AREAS / 2, area = 0;
    size_t piece = round_down(areas * net->area_bytes / (size_t)window, PIECE_UNIT);
    for (int first = 0; first < ranks; first += window)
        for (size_t done = 0; done < call->bytes && compose_is_ok(net); done += piece) {
            swap(net, call,
                 (struct rank_range){first, ranks - first < window ? ranks - first : window},
                 extent_part((struct extent){0, call->bytes}, done, piece),
                 compose_area(net, area));
            compose_flush(net);
            area = (area + areas) % AREAS;
        }
}

static void exchange_within_node(struct net *net, const struct call *call, struct rank_range near) {
    collective kind = call->signature.kind;
    int root = collective_has_root(kind) ? call->signature.root : near.first;
    struct extent shares = {(size_t)near.first * call->bytes, call->bytes};
    struct plan plan = plan_of_layout(net->layout, call, false);
    if (layout_is_local(net->layout, root))
        local_phase_rooted(
            net, &plan, kind, root,
            call->send && collectives[kind].send_shares ? at(call->send, shares) : call->send,
            call->recv && collectives[kind].recv_shares ? at(call->recv, shares) : call->recv,
            call->bytes);
}

void exchange_run(struct net *net, const struct call *call) {
    int rank = net->layout->rank, ranks = net->layout->size;
    struct flow flow = call_lower(call, ranks);
    if (call->signature.kind == ALLTOALL) {
        swap_all(net, call);
    } else {
        post_all(net, call, &flow);
        compose_flush(net);
    }
    struct rank_range near = near_ranks(net, call);
    if (near.count > 1)
        exchange_within_node(net, call, near);
    if (near.count > 1 || !compose_is_ok(net) || !range_holds(flow.senders, rank, ranks) ||
        !range_holds(flow.receivers, rank, ranks))
        return;
    net->stream_is_busy = true;
    net->status = exchange_with_self(net, outgoing(net, call, &flow, rank),
                                     incoming(net, call, &flow, rank), net->stream);
}
