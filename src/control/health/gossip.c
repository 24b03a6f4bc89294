/* Carries inquests and testimonies between the nodes. Nothing is sent while nothing changes. */
#include <stdlib.h>

#include "base/clock.h"
#include "control/health/relay.h"

/* Outside an inquest, a large job's testimonies go only as far as the next node. */
static bool goes_everywhere(const struct relay *relay) {
    return relay->layout->size <= TABLED_RANKS || board_has_inquest(relay->board);
}

static bool is_any_engaged(const struct relay *relay) {
    for (int place = 0; place < relay->layout->local_size; place++) {
        struct stall stall;
        seqlock_read(relay->board->seats[place].stall, &stall, sizeof stall);
        if (stall.engagement)
            return true;
    }
    return false;
}

void gossip_testify(struct relay *relay, bool is_asked) {
    const struct layout *layout = relay->layout;
    size_t each = testimony_bytes(layout), bytes = each * (size_t)layout->local_size;
    bool differs = is_asked;
    if (!relay->told && !(relay->told = calloc(1, bytes)))
        return;
    for (int place = 0; place < layout->local_size; place++) {
        struct testimony testimony;
        unsigned char *told = relay->told + (size_t)place * each;
        board_glance(relay->board, layout, layout_global_rank(layout, place), &testimony);
        differs |= memcmp(told, (const unsigned char *)&testimony, each) != 0;
        memcpy(told, &testimony, each);
    }
    if (differs)
        relay_send(relay, -1,
                   (struct frame){FRAME_TESTIMONY, goes_everywhere(relay), (uint32_t)bytes,
                                  (uint64_t)layout->node},
                   relay->told);
}

bool gossip_tell(struct relay *relay) {
    struct board *board = relay->board;
    uint32_t inquests = atomic_load(&board->inquests);
    bool is_engaged = relay->layout->size <= TABLED_RANKS && is_any_engaged(relay);
    bool is_asked = inquests != relay->answered, has_backlog = false;
    pthread_mutex_lock(&relay->lock);
    if (atomic_exchange(&board->told_inquests, inquests) != inquests)
        relay_send(relay, -1,
                   (struct frame){FRAME_INQUEST, atomic_load(&board->timeouts) > 0, 0,
                                  atomic_load(&board->asked)},
                   "");
    if (is_asked || is_engaged || relay->was_engaged || board_has_inquest(board) ||
        atomic_load(&relay->has_gpu_transport))
        gossip_testify(relay, is_asked);
    relay->answered = inquests;
    relay->was_engaged = is_engaged;
    for (int link = 0; link < relay->link_count; link++)
        has_backlog |= backlog_bytes(&relay->links[link].out) > 0;
    pthread_mutex_unlock(&relay->lock);
    return has_backlog;
}

void gossip_hear(struct relay *relay, int link, struct frame frame, const unsigned char *body) {
    const struct layout *layout = relay->layout;
    struct board *board = relay->board;
    if (frame.kind == FRAME_INQUEST) {
        uint32_t told = atomic_load(&board->told_inquests);
        if (board_open_inquest(board, frame.subject)) {
            atomic_store(&board->told_inquests, told + 1);
            relay_send(relay, link, frame, body);
        }
        return;
    }
    int node = (int)frame.subject, places = layout_local_size(layout, node);
    size_t each = testimony_bytes(layout);
    if (node == layout->node || frame.bytes != each * (size_t)places) {
        link_end(&relay->links[link], EBADMSG);
        return;
    }
    for (int place = 0; place < places; place++)
        board_file(board, layout, layout_ranks(layout, node)[place], body + (size_t)place * each);
    if (frame.status)
        relay_send(relay, link, frame, body);
}
