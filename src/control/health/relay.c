/* Serves a node's links, and hands that duty from rank to rank. */
#include "control/health/relay.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "base/descriptors.h"
#include "base/futex.h"
#include "base/numbers.h"
#include "control/net/wire.h"

/* The longest that a rank which leaves waits for detours, or for anything after a failure. */
#define FAREWELL SECOND
#define ROUND_TIME (100 * MILLISECOND)
/* Several times what an inquest of 8,192 ranks sends. */
#define LONGEST_BACKLOG (16 * MIB)
/* Without a pulse for this long, the rank on duty has stopped. */
#define LONGEST_PULSE (500 * MILLISECOND)

static uint64_t heard_here(const struct relay *relay) {
    return atomic_load(board_heard_on(relay->board, relay->layout, relay->layout->node));
}

static bool has_news(const struct relay *relay) {
    struct board *board = relay->board;
    return atomic_load(&board->left) != atomic_load(&board->told_left) ||
           heard_here(relay) != atomic_load(&board->told_heard) ||
           (atomic_load(&board->failure) != TUTTI_OK && !atomic_load(&board->told_failure));
}

/* Testimonies never cease, and would pile up for a node that stays stopped. An inquest asks anew.
 */
void relay_send(struct relay *relay, int except, struct frame frame, const void *body) {
    for (int link = 0; link < relay->link_count; link++)
        if (link != except && (frame.kind != FRAME_TESTIMONY ||
                               backlog_bytes(&relay->links[link].out) < LONGEST_BACKLOG))
            link_send(&relay->links[link], frame, body);
}

void relay_send_failure(const struct relay *relay, struct link *link) {
    struct board *board = relay->board;
    tutti_status failure = (tutti_status)atomic_load(&board->failure);
    uint32_t bytes = (uint32_t)(board_blamed_words(relay->layout) * sizeof(uint64_t));
    link_send(link, (struct frame){FRAME_BLAME, 0, bytes, board->failed_call},
              board_blamed(board, relay->layout));
    link_send(link, frame_of_reason(FRAME_FAILURE, 0, failure, board->reason), board->reason);
}

static void tell_failure(struct relay *relay, _Atomic bool *told) {
    if (atomic_load(&relay->board->failure) != TUTTI_OK && !atomic_exchange(told, true))
        for (int link = 0; link < relay->link_count; link++)
            relay_send_failure(relay, &relay->links[link]);
}

static void tell_heard(struct relay *relay, uint64_t places) {
    if (atomic_exchange(&relay->board->told_heard, places) != places)
        relay_send(relay, -1,
                   (struct frame){FRAME_HEARD, 0, sizeof places, (uint64_t)relay->layout->node},
                   &places);
}

/* A failure goes first, so that nobody takes the departure that follows it for the cause. */
static void tell_news(struct relay *relay) {
    struct board *board = relay->board;
    uint64_t left = atomic_load(&board->left), heard = heard_here(relay);
    tell_failure(relay, &board->told_failure);
    tell_heard(relay, heard);
    if (atomic_exchange(&board->told_left, left) != left)
        for (int link = 0; link < relay->link_count; link++)
            departures_send(relay, &relay->links[link], relay->layout->node, left);
}

static void hear_places(struct relay *relay, int link, struct frame frame, const void *body) {
    uint64_t places;
    _Atomic uint64_t *known = board_heard_on(relay->board, relay->layout, (int)frame.subject);
    memcpy(&places, body, sizeof places);
    if (!(places & ~atomic_fetch_or(known, places)))
        return;
    relay_send(relay, link, frame, body);
    board_announce(relay->board);
}

static void keep_letter(struct relay *relay, int link, struct frame frame, const void *body) {
    struct letter *letter = malloc(sizeof *letter + frame.bytes), **last = &relay->letters;
    if (!letter) {
        link_end(&relay->links[link], ENOMEM);
        return;
    }
    *letter = (struct letter){.link = link, .frame = frame};
    memcpy(letter->body, body, frame.bytes);
    while (*last)
        last = &(*last)->next;
    *last = letter;
}

static void post_failure(struct relay *relay, int link, struct frame frame, const char *reason) {
    const struct layout *layout = relay->layout;
    const struct letter *letter = relay->letters;
    struct blame blame = {0};
    while (letter && (letter->frame.kind != FRAME_BLAME || letter->link != link))
        letter = letter->next;
    int *ranks = letter ? malloc((size_t)layout->size * sizeof *ranks) : NULL;
    if (ranks) {
        blame = (struct blame){letter->frame.subject, ranks, 0};
        for (int rank = 0; rank < layout->size && (uint32_t)rank / 8 < letter->frame.bytes; rank++)
            if (letter->body[rank / 8] >> rank % 8 & 1)
                ranks[blame.count++] = rank;
    }
    board_post_blame(relay->board, layout, (tutti_status)frame.status, reason, blame);
    free(ranks);
}

/* While a node leaves, the links may form a circle through it. So it passes on only departures and
   failures, and those only once. */
static void handle(struct relay *relay, int link, struct frame frame, const unsigned char *body) {
    if (!relay->links[link].has_spoken)
        detour_hear(relay, &relay->links[link]);
    if (frame.kind == FRAME_FAILURE) {
        post_failure(relay, link, frame, (const char *)body);
        tell_news(relay);
    } else if (frame.kind == FRAME_DEPARTURE) {
        departures_hear(relay, link, frame, body);
    } else if (frame.kind == FRAME_HEARD) {
        hear_places(relay, link, frame, body);
    } else if (frame.kind == FRAME_RELEASE) {
        relay->links[link].has_released = true;
    } else if (frame.kind == FRAME_INQUEST || frame.kind == FRAME_TESTIMONY) {
        if (!relay_has_left(relay, relay->layout->node))
            gossip_hear(relay, link, frame, body);
    } else {
        keep_letter(relay, link, frame, body);
    }
}

static void serve_links(struct relay *relay, const struct pollfd *polled) {
    bool has_partial_frame = false;
    atomic_fetch_or(&relay->board->reads, 1);
    for (int index = 0; index < relay->link_count; index++) {
        struct link *link = &relay->links[index];
        struct frame frame;
        const unsigned char *body;
        if (polled[index].revents)
            link_pump(link);
        while (link_take(link, relay->layout->nodes, &frame, &body))
            handle(relay, index, frame, body);
        if (link->ending)
            relay_judge_ending(relay, index);
        has_partial_frame |= !link->ending && backlog_bytes(&link->in) > 0;
    }
    atomic_fetch_add(&relay->board->reads, !has_partial_frame);
    tell_news(relay);
    detours_tend(relay);
    atomic_fetch_add(&relay->news, 1);
    futex_wake_all(&relay->news);
}

/* The next rank on duty must find both directions between two frames. */
static bool is_mid_frame(const struct link *link) {
    return !link->ending && backlog_bytes(&link->in) + backlog_bytes(&link->out) > 0;
}

/* The node's last rank closes the sockets, which may discard what is not yet acknowledged. Ending
   its own direction makes the other node answer at once. */
static bool is_undelivered(const struct link *link, bool is_late) {
    int bytes = 0;
    if (link->ending || backlog_bytes(&link->out) > 0)
        return !link->ending;
    shutdown(link->socket, SHUT_WR);
    return ioctl(link->socket, SIOCOUTQ, &bytes) == 0 && bytes > 0 &&
           !(is_late && wire_is_silent(link->socket, FAREWELL / 2));
}

/* To stop before the links have settled ends them, which the other nodes take for a death. */
static bool may_stop(const struct relay *relay) {
    const struct layout *layout = relay->layout;
    bool is_last = atomic_load(&relay->board->told_left) == layout_local_mask(layout, layout->node);
    if (relay->retiring_since == 0)
        return false;
    int64_t waited = clock_now() - relay->retiring_since;
    bool is_late = waited > FAREWELL, settled = true;
    if (is_late && (waited > relay->patience || atomic_load(&relay->board->failure) != TUTTI_OK))
        return true;
    if (is_last && !is_late && detours_are_awaited(relay))
        return false;
    for (const struct link *link = relay->links; link < relay->links + relay->link_count; link++)
        settled &= is_last ? !is_undelivered(link, is_late) : !is_mid_frame(link);
    return settled;
}

/* An acknowledgement wakes nobody, so a rank that leaves keeps looking. */
static int poll_time_ms(const struct relay *relay) {
    if (relay->retiring_since == 0)
        return -1;
    return clock_now() - relay->retiring_since < FAREWELL ? 1 : ROUND_TIME / MILLISECOND;
}

static void await_work(struct relay *relay, struct pollfd *polled) {
    int links = relay->link_count, timeout_ms = poll_time_ms(relay);
    for (int i = 0; i < links; i++) {
        const struct link *link = &relay->links[i];
        polled[i] = (struct pollfd){link->ending ? -1 : link->socket,
                                    backlog_bytes(&link->out) > 0 ? POLLIN | POLLOUT : POLLIN, 0};
    }
    polled[links] = (struct pollfd){relay->bell, POLLIN, 0};
    pthread_mutex_unlock(&relay->lock);
    poll(polled, (nfds_t)links + 1, timeout_ms);
    if (polled[links].revents)
        eventfd_read(relay->bell, &(eventfd_t){0});
    pthread_mutex_lock(&relay->lock);
}

static bool relay_main(void *argument) {
    struct relay *relay = argument;
    struct pollfd polled[TREE_LINKS + DETOURS + 1] = {0};
    bool stops;
    pthread_mutex_lock(&relay->lock);
    for (serve_links(relay, polled);
         !(stops = may_stop(relay)) && !daemon_must_pause(DAEMON_SERVICE);
         serve_links(relay, polled))
        await_work(relay, polled);
    pthread_mutex_unlock(&relay->lock);
    atomic_store(&relay->has_stopped, stops);
    futex_wake_all(&relay->has_stopped);
    return stops;
}

void relay_ring(struct relay *relay) {
    eventfd_write(relay->bell, 1);
}

static void wake(void *relay) {
    relay_ring(relay);
}

static const struct daemon_ops relay_ops = {"tutti-relay", DAEMON_SERVICE, relay_main,
                                            .wake = wake};

static void open_tree_links(struct relay *relay) {
    relay->link_count = relay->tree.links;
    for (int index = 0; index < relay->tree.links; index++) {
        struct link *link = &relay->links[index];
        link_init(link, relay->tree.sockets[index]);
        link->node = tree_neighbour(relay->layout, index);
        link->has_spoken = true;
    }
}

static void drop_letters(struct relay *relay) {
    for (struct letter *letter; (letter = relay->letters); free(letter))
        relay->letters = letter->next;
}

static void give_up_duty(struct relay *relay) {
    for (struct link *link = relay->links; link < relay->links + relay->link_count; link++) {
        if (is_mid_frame(link))
            link_end(link, ETIMEDOUT);
        link_free(link);
    }
    detours_close(relay);
    drop_letters(relay);
    if (relay->bell >= 0)
        close(relay->bell);
    relay->on_duty = false;
    atomic_store(&relay->board->on_duty, 0);
}

tutti_status relay_offer(struct relay *relay) {
    struct board *board = relay->board;
    int32_t holder = atomic_load(&board->on_duty);
    if (relay->tree.links == 0 || relay->on_duty ||
        (holder != 0 && !board_is_dead(board, holder - 1)) ||
        !atomic_compare_exchange_strong(&board->on_duty, &holder, relay->layout->local_rank + 1))
        return TUTTI_OK;
    descriptors_reserve_standard();
    open_tree_links(relay);
    detours_open(relay);
    relay->on_duty = true;
    relay->retiring_since = 0;
    atomic_store(&relay->has_stopped, false);
    relay->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    tutti_status status = relay->bell < 0 ? error_from_errno("make an eventfd")
                                          : daemon_start(&relay->daemon, &relay_ops, relay);
    if (status != TUTTI_OK)
        give_up_duty(relay);
    return status;
}

bool relay_is_served(const struct relay *relay) {
    struct stall stall;
    int32_t holder = atomic_load(&relay->board->on_duty);
    if (holder == 0)
        return relay->tree.links > 0;
    seqlock_read(relay->board->seats[holder - 1].stall, &stall, sizeof stall);
    return stall.pulse == 0 || clock_monotonic() - stall_alive_at(&stall) < LONGEST_PULSE;
}

/* Looks at the frames that wait for a stopped rank, and leaves them there. Posts a failure, and
   gives true if another node has passed its timeout. */
static bool peek_at_link(struct relay *relay, int link) {
    uint32_t reads = atomic_load(&relay->board->reads);
    int socket = relay->tree.sockets[link], waiting = 0;
    bool has_timed_out = false;
    if (reads % 2 == 1 || ioctl(socket, FIONREAD, &waiting) < 0 || waiting == 0)
        return false;
    unsigned char *data = malloc((size_t)waiting), *at = data;
    ssize_t bytes = data ? recv(socket, data, (size_t)waiting, MSG_PEEK | MSG_DONTWAIT) : 0;
    for (struct frame frame;
         bytes > 0 && reads == atomic_load(&relay->board->reads) &&
         frame_parse(at, (size_t)(data + bytes - at), relay->layout->nodes, &frame) == FRAME_WHOLE;
         at += sizeof frame + frame.bytes) {
        has_timed_out |= frame.kind == FRAME_INQUEST && frame.status;
        if (frame.kind == FRAME_BLAME)
            keep_letter(relay, link, frame, at + sizeof frame);
        if (frame.kind == FRAME_FAILURE)
            post_failure(relay, link, frame, (const char *)at + sizeof frame);
        if (frame.kind == FRAME_HEARD)
            hear_places(relay, link, frame, at + sizeof frame);
    }
    drop_letters(relay);
    free(data);
    return has_timed_out;
}

/* A rank that has stopped keeps its duty, since it may go on. But failures must get in and out, and
   a node that has timed out must learn who has stopped, or it would blame all. The links are almost
   surely between two frames. If not, they end, which tells of a failure too. */
static void bypass_duty(struct relay *relay) {
    bool is_asked = false;
    if (relay_is_served(relay))
        return;
    open_tree_links(relay);
    for (int link = 0; link < relay->tree.links; link++)
        is_asked |= peek_at_link(relay, link);
    if (!atomic_load(&relay->board->told_failure))
        tell_failure(relay, &relay->board->bypassed_failure);
    tell_heard(relay, heard_here(relay));
    if (is_asked && atomic_load(&relay->board->failure) == TUTTI_OK) {
        board_open_inquest(relay->board, 0);
        gossip_testify(relay, false);
    }
    for (int link = 0; link < relay->tree.links; link++)
        link_free(&relay->links[link]);
}

void relay_tend(struct relay *relay) {
    if (relay->tree.links == 0)
        return;
    relay_offer(relay);
    if (!relay->on_duty) {
        bypass_duty(relay);
        return;
    }
    bool has_ended_any = relay_end_silent_links(relay);
    if (gossip_tell(relay) || has_ended_any || has_news(relay))
        relay_ring(relay);
}

/* A rank that leaves while another is on duty relies on that one, which therefore looks for news
   once more after it has given the duty up. */
bool relay_retire(struct relay *relay, int64_t patience) {
    for (;;) {
        if (!relay->on_duty && has_news(relay))
            relay_offer(relay);
        if (!relay->on_duty) {
            bypass_duty(relay);
            free(relay->told);
            relay->told = NULL;
            return true;
        }
        gossip_tell(relay);
        pthread_mutex_lock(&relay->lock);
        relay->patience = patience;
        if (relay->retiring_since == 0)
            relay->retiring_since = clock_now();
        pthread_mutex_unlock(&relay->lock);
        relay_ring(relay);
        futex_wait(&relay->has_stopped, false, ROUND_TIME);
        if (!atomic_load(&relay->has_stopped))
            return false;
        daemon_join(&relay->daemon);
        give_up_duty(relay);
        board_announce(relay->board);
    }
}
