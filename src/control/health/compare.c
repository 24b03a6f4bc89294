/* Compares a rank that waits in a GPU transport with its peers. The transport itself just hangs if
   their calls differ, or if one has left. */
#include <inttypes.h>

#include "control/health/explain.h"
#include "control/health/inquest.h"

static void compare_calls(struct monitor *monitor, const struct started_call *own, int peer,
                          const struct started_call *other) {
    if (own->has_ended || own->number != other->number || own->hash == other->hash)
        return;
    tutti_private_error("call %" PRIu64 ": rank %d and rank %d made different calls", own->number,
                        peer, monitor->layout->rank);
    inquest_on_mismatch(monitor, own->number, peer);
}

static void check_departure(struct monitor *monitor, const struct testimony *own, int peer,
                            const struct testimony *other) {
    char sentence[ERROR_TEXT_SIZE];
    int rank = monitor->layout->rank;
    uint64_t made = other->started.number;
    bool lacks_call = own->started.number > made;
    bool are_counted = own->waits[1].is_waiting && monitor->layout->size <= TABLED_RANKS &&
                       !own->has_captured && !other->has_captured;
    bool lacks_send = are_counted && testimony_is_ahead(own, rank, other, peer, false);
    bool lacks_receive = are_counted && testimony_is_ahead(own, rank, other, peer, true);
    if (!lacks_call && !lacks_send && !lacks_receive)
        return;
    struct text text = text_over(sentence, sizeof sentence);
    explain_who(&text, monitor->members, &peer, 1);
    text_add(&text, " destroyed its communicator, but rank %d needs it for ", rank);
    if (lacks_call)
        text_add(&text, "call %" PRIu64, made + 1);
    else
        text_add(&text, lacks_send ? "a receive" : "a send");
    monitor_blame(monitor, FAIL(TUTTI_ERR_PEER_LOST, "%s", sentence),
                  (struct blame){lacks_call ? made + 1 : 0, &peer, 1});
}

static bool is_linked_to(const struct layout *layout, int node) {
    return node == layout->node || node == tree_parent(layout->node) ||
           tree_parent(node) == layout->node;
}

void patrol_compare(struct monitor *monitor) {
    const struct layout *layout = monitor->layout;
    bool has_tables = layout->size <= TABLED_RANKS;
    struct testimony own, other;
    board_glance(monitor->board, layout, layout->rank, &own);
    if ((own.started.number == 0 || own.started.has_ended) && !own.waits[1].is_waiting)
        return;
    for (int peer = 0; peer < layout->size && atomic_load(&monitor->failure) == TUTTI_OK; peer++) {
        if (peer == layout->rank || !(has_tables || is_linked_to(layout, layout->node_of[peer])))
            continue;
        board_glance(monitor->board, layout, peer, &other);
        compare_calls(monitor, &own.started, peer, &other.started);
        if (other.is_final)
            check_departure(monitor, &own, peer, &other);
    }
}
