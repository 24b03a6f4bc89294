/* The routing table, in words. */
#include <string.h>

#include "base/numbers.h"
#include "core/net/net.h"

static const size_t largest = (size_t)1 << 40;

struct choice {
    const char *transport, *algorithm;
};

/* A norm's choice depends on its width, a receive's is its send's, and a composed call's are those
   of its phases. */
static bool is_chosen_by_size(collective kind) {
    return kind != ALLREDUCE_RMS_NORM && kind != BARRIER && kind != RECV &&
           !collectives[kind].mixed && !collectives[kind].routed;
}

/* A reduction stands for the most common one, a sum of F32. */
static struct choice choice_for(const struct routes *routes, collective kind, size_t bytes) {
    tutti_type type = collectives[kind].reduces ? TUTTI_F32 : TUTTI_U8;
    struct call call = {
        .signature = {.kind = kind, .type = type, .count = divide_up(bytes, tutti_type_size(type))},
        .bytes = bytes};
    struct estimate estimate;
    if (routes->net)
        return (struct choice){routes->net->transport->name, net_algorithm(routes->net, &call)};
    const struct route *route = routes_choose(routes, &call, &estimate);
    return (struct choice){route->transport->name, estimate.algorithm};
}

/* A choice holds for one unbroken range of sizes, so bisection finds where it ends. */
static size_t last_size_of(const struct routes *routes, collective kind, struct choice choice,
                           size_t first, size_t last) {
    while (first < last) {
        size_t middle = last - (last - first) / 2;
        struct choice there = choice_for(routes, kind, middle);
        if (there.transport == choice.transport && strcmp(there.algorithm, choice.algorithm) == 0)
            first = middle;
        else
            last = middle - 1;
    }
    return first;
}

bool routes_ever_choose(const struct routes *routes, const char *transport) {
    for (collective kind = 0; kind < COLLECTIVE_COUNT; kind++)
        for (size_t bytes = largest; bytes > 0 && is_chosen_by_size(kind); bytes /= 2)
            if (choice_for(routes, kind, bytes).transport == transport)
                return true;
    return false;
}

void routes_describe(const struct routes *routes, struct text *text) {
    text_add(text, "%s", routes->report ? routes->report : "");
    for (collective kind = 0; kind < COLLECTIVE_COUNT; kind++) {
        if (!is_chosen_by_size(kind))
            continue;
        for (size_t first = 1, last = 0; first <= largest; first = last + 1) {
            struct choice choice = choice_for(routes, kind, first);
            last = last_size_of(routes, kind, choice, first, largest);
            text_add(text, "%s ", collectives[kind].name);
            if (first == 1 && last == largest) {
                text_add(text, "of any size");
            } else {
                text_add(text, last == largest ? "above " : "up to ");
                text_add_bytes(text, last == largest ? first - 1 : last);
            }
            text_add(text, ": %s, %s\n", choice.transport, choice.algorithm);
        }
    }
}
