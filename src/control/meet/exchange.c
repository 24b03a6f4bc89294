/* Exchanges between nodes: letters go up the tree, and the outcome comes down. */
#include <stdlib.h>

#include "base/futex.h"
#include "control/health/relay.h"

/* Nothing wakes a sleeper for an interrupt, so it looks this often. */
#define NAP_TIME (50 * MILLISECOND)

static void post(struct relay *relay, int first_link, int end_link, struct frame frame,
                 const void *body) {
    bool needs_relay = false;
    pthread_mutex_lock(&relay->lock);
    for (struct link *link = relay->links + first_link; link < relay->links + end_link; link++) {
        link_send(link, frame, body);
        needs_relay |= backlog_bytes(&link->out) > 0;
    }
    pthread_mutex_unlock(&relay->lock);
    if (needs_relay)
        relay_ring(relay);
}

void relay_refuse(struct relay *relay, uint64_t subject, tutti_status status) {
    post(relay, 0, relay->tree.links,
         frame_of_reason(FRAME_REFUSAL, subject, status, tutti_last_error()), tutti_last_error());
}

/* The link's next letter, or else anyone's refusal. */
static struct letter *take_letter(struct relay *relay, uint64_t subject, int link, bool *ended) {
    struct letter **found = NULL, *letter = NULL;
    pthread_mutex_lock(&relay->lock);
    for (struct letter **at = &relay->letters; *at; at = &(*at)->next) {
        /* A blame waits here for its failure, and its subject is a call. */
        if ((*at)->frame.subject != subject || (*at)->frame.kind == FRAME_BLAME)
            continue;
        if ((*at)->link == link || (*at)->frame.kind == FRAME_REFUSAL)
            found = at;
        if ((*at)->link == link)
            break;
    }
    if (found) {
        letter = *found;
        *found = letter->next;
    }
    *ended = relay->links[link].ending != 0;
    pthread_mutex_unlock(&relay->lock);
    return letter;
}

static tutti_status explain_silence(const struct relay *relay, struct exchange exchange, int link,
                                    bool ended) {
    char name[NODE_TEXT_SIZE];
    int node = tree_neighbour(relay->layout, link);
    layout_name(relay->layout, node, name);
    if (ended)
        return FAIL(TUTTI_ERR_PEER_LOST, "%s destroyed the communicator, but %s needs every rank",
                    name, exchange.what);
    bool is_leaf = link > 0 && node * TREE_FAN_OUT + 1 >= relay->layout->nodes;
    return FAIL(TUTTI_ERR_TIMEOUT, "%s%s did not take part in %s in time; every rank must", name,
                is_leaf || relay->layout->nodes == 2 ? "" : ", or a node beyond it,",
                exchange.what);
}

static tutti_status await_letter(struct relay *relay, struct exchange exchange, int link,
                                 struct letter **letter) {
    /* A parent sees better who is missing, so its children wait a little longer. */
    int64_t deadline = exchange.deadline.at + (link == 0 ? SECOND / 2 : 0);
    for (bool ended;;) {
        uint32_t news = atomic_load(&relay->news);
        /* Read first: a letter that came before the failure still counts. */
        tutti_status failure = (tutti_status)atomic_load(&relay->board->failure);
        if ((*letter = take_letter(relay, exchange.subject, link, &ended)))
            return TUTTI_OK;
        if (ended)
            failure = (tutti_status)atomic_load(&relay->board->failure);
        if (failure != TUTTI_OK)
            return FAIL(failure, "%s", relay->board->reason);
        if (ended || clock_now() > deadline)
            return explain_silence(relay, exchange, link, ended);
        tutti_status status = deadline_interrupted(exchange.deadline);
        if (status != TUTTI_OK)
            return status;
        futex_wait(&relay->news, news, NAP_TIME);
    }
}

static tutti_status receive(struct relay *relay, struct exchange exchange, int link,
                            fold_function *fold, void *data, size_t bytes) {
    char name[NODE_TEXT_SIZE];
    struct letter *letter;
    tutti_status status = await_letter(relay, exchange, link, &letter);
    if (status != TUTTI_OK)
        return status;
    if (letter->frame.kind == FRAME_REFUSAL)
        status = FAIL((tutti_status)letter->frame.status, "%s", (const char *)letter->body);
    else if (letter->frame.bytes != bytes)
        status = FAIL(TUTTI_ERR_MISMATCH, "%s sent a message of the wrong length in %s",
                      layout_name(relay->layout, tree_neighbour(relay->layout, link), name),
                      exchange.what);
    else
        fold(data, letter->body, bytes);
    free(letter);
    return status;
}

static void replace(void *into, const void *from, size_t bytes) {
    memcpy(into, from, bytes);
}

tutti_status relay_fold(struct relay *relay, struct exchange exchange, fold_function *fold,
                        void *data, size_t bytes) {
    tutti_status status = TUTTI_OK;
    struct frame frame = {FRAME_LETTER, 0, (uint32_t)bytes, exchange.subject};
    if (bytes > FRAME_MOST_BYTES)
        return FAIL(TUTTI_ERR_LENGTH, "%zu bytes are too many to exchange in %s", bytes,
                    exchange.what);
    for (int link = 1; link < relay->tree.links; link++)
        TRY(receive(relay, exchange, link, fold, data, bytes));
    if (relay->layout->node > 0) {
        post(relay, 0, 1, frame, data);
        TRY(receive(relay, exchange, 0, replace, data, bytes));
    }
    post(relay, 1, relay->tree.links, frame, data);
done:
    return status;
}
