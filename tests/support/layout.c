/* Works out a call's shares from the table of collectives. */
#include "support/layout.h"

#include "support/random.h"

static size_t length_between(const struct call *call, int sender, int receiver, int ranks) {
    if (!collective_specs[call->collective].variable)
        return call->count;
    const int index = !call_shares_out(call, RECEIVING) ? receiver
                      : call_shares_out(call, SENDING)  ? sender * ranks + receiver
                                                        : sender;
    if (call->lengths)
        return call->lengths[index];
    if (!call->length_seed)
        return call->count;
    uint64_t random = random_derive(call->length_seed, (uint64_t)index);
    switch (random_below(&random, 5)) {
    case 0: return 0;
    case 1: return call_random_count(&random, call->count);
    case 2: return random_below(&random, call->count + 1);
    default: return call->count;
    }
}

static void shuffle(int *order, int count, uint64_t *random) {
    for (int i = count - 1; i > 0; i--) {
        const size_t other = random_below(random, (size_t)i + 1);
        const int kept = order[i];
        order[i] = order[other];
        order[other] = kept;
    }
}

struct layout layout_of(const struct call *call, const struct rank *rank,
                        enum direction direction) {
    const struct collective *collective = &collective_specs[call->collective];
    const enum users users = collective->users[direction];
    const int shares = call_shares_out(call, direction) ? rank->size : 1;
    const bool scattered =
        collective->variable && call_shares_out(call, direction) && call->offset_seed;
    uint64_t random = random_derive(call->offset_seed, direction);
    struct layout layout = {.shares = shares};
    int order[TUTTI_MAX_NODE_RANKS] = {0};

    for (int i = 0; i < shares; i++)
        order[i] = i;
    if (scattered)
        shuffle(order, shares, &random);
    for (int i = 0; i < shares; i++) {
        const int share = order[i];
        layout.counts[share] = direction == SENDING
                                   ? length_between(call, rank->index, share, rank->size)
                                   : length_between(call, share, rank->index, rank->size);
        if (scattered && layout.counts[share] > 0 && random_one_in(&random, 2))
            layout.gaps[share] = random_below(&random, 40);
        layout.offsets[share] = layout.extent + layout.gaps[share];
        layout.extent = layout.offsets[share] + layout.counts[share];
    }
    if (users == NOBODY || (users == THE_ROOT && rank->index != call->root)) {
        layout.shares = 0;
        layout.extent = 0;
    }
    return layout;
}

size_t layout_first_for(const struct call *call, int sender, int receiver, int ranks) {
    size_t first = 0;
    for (int earlier = 0; call_shares_out(call, SENDING) && earlier < receiver; earlier++)
        first += length_between(call, sender, earlier, ranks);
    return first;
}

int layout_sender_of(const struct call *call, int share) {
    if (collective_specs[call->collective].reduces)
        return EVERY_RANK;
    return call_shares_out(call, RECEIVING) ? share : call->root;
}

bool layout_only_sends(const struct call *call, const struct rank *rank) {
    const struct layout layout = layout_of(call, rank, RECEIVING);
    for (int share = 0; share < layout.shares; share++)
        if (layout_sender_of(call, share) != rank->index &&
            (call->collective != ALLTOALLV || layout.counts[share] > 0))
            return false;
    return call->collective != BARRIER;
}
