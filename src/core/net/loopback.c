/* A queue of bounded length, from a rank to itself. */
#include "core/net/loopback.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

/* With so much in the queue, a send waits. */
#define CAPACITY MIB

struct sent_move {
    struct sent_move *next;
    size_t bytes;
    char data[];
};

static void drop_oldest(struct loopback *loopback) {
    struct sent_move *oldest = loopback->oldest;
    loopback->oldest = oldest->next;
    loopback->bytes -= oldest->bytes;
    free(oldest);
}

static tutti_status advance(void *state, tutti_move *move) {
    struct loopback *loopback = state;
    if (move->sends ? loopback->bytes >= CAPACITY : !loopback->oldest)
        return TUTTI_IN_PROGRESS;
    if (!move->sends) {
        memcpy(move->data, loopback->oldest->data, min_size(move->bytes, loopback->oldest->bytes));
        drop_oldest(loopback);
        return TUTTI_OK;
    }
    struct sent_move *sent = malloc(sizeof *sent + move->bytes);
    if (!sent)
        return error_from_errno("keep a send to oneself");
    *sent = (struct sent_move){.bytes = move->bytes};
    memcpy(sent->data, move->data, move->bytes);
    *(loopback->oldest ? &loopback->newest->next : &loopback->oldest) = sent;
    loopback->newest = sent;
    loopback->bytes += sent->bytes;
    return TUTTI_OK;
}

const tutti_transport loopback_transport = {.advance = advance, .piece_bytes = CAPACITY / 4};

void loopback_clear(struct loopback *loopback) {
    while (loopback->oldest)
        drop_oldest(loopback);
}
