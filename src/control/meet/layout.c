/* Makes layouts. */
#include "control/meet/layout.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"

size_t layout_bytes(const struct layout *layout) {
    return (4 * (size_t)layout->size + 1) * sizeof(int);
}

/* Leaves each node's count of ranks where its end belongs. */
static void number_nodes(struct layout *layout, const int *labels) {
    int *node_after_label = layout->ranks; /* which is not yet in use */
    for (int rank = 0; rank < layout->size; rank++) {
        int *after = &node_after_label[labels ? labels[rank] : 0];
        if (*after == 0)
            *after = ++layout->nodes;
        layout->node_of[rank] = *after - 1;
        layout->local_rank_of[rank] = layout->starts[*after]++;
    }
}

static void list_ranks(struct layout *layout) {
    layout->min_local_size = layout->size;
    for (int node = 0; node < layout->nodes; node++) {
        int places = layout->starts[node + 1];
        layout->min_local_size = places < layout->min_local_size ? places : layout->min_local_size;
        layout->max_local_size = places > layout->max_local_size ? places : layout->max_local_size;
        layout->starts[node + 1] += layout->starts[node];
    }
    for (int rank = 0; rank < layout->size; rank++)
        layout->ranks[layout->starts[layout->node_of[rank]] + layout->local_rank_of[rank]] = rank;
}

tutti_status layout_make(struct layout *layout, int rank, int size, const int *labels) {
    for (int each = 0; labels && each < size; each++)
        if (labels[each] < 0 || labels[each] >= size)
            return FAIL(TUTTI_ERR_MISMATCH, "a peer sent a malformed list of the ranks' nodes");
    *layout = (struct layout){.rank = rank, .size = size};
    layout->node_of = calloc(1, layout_bytes(layout));
    if (!layout->node_of)
        return error_from_errno("allocate the ranks' layout");
    layout->local_rank_of = layout->node_of + size;
    layout->ranks = layout->local_rank_of + size;
    layout->starts = layout->ranks + size;
    number_nodes(layout, labels);
    list_ranks(layout);
    layout->node = layout->node_of[rank];
    layout->local_rank = layout->local_rank_of[rank];
    layout->local_size = layout_local_size(layout, layout->node);
    return TUTTI_OK;
}

void layout_free(struct layout *layout) {
    free(layout->node_of);
    *layout = (struct layout){0};
}

void text_add_ranks(struct text *text, const int *ranks, int count) {
    text_add(text, count == 1 ? "rank" : "ranks");
    for (int first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && ranks[last + 1] == ranks[last] + 1)
            last++;
        text_add(text, "%s %d", first ? "," : "", ranks[first]);
        if (last > first)
            text_add(text, "-%d", ranks[last]);
    }
}

const char *layout_name(const struct layout *layout, int node, char name[NODE_TEXT_SIZE]) {
    char ranks[NODE_TEXT_SIZE - 24];
    struct text list = text_over(ranks, sizeof ranks), text = text_over(name, NODE_TEXT_SIZE);
    text_add_ranks(&list, layout_ranks(layout, node), layout_local_size(layout, node));
    text_add(&text, "%s%s (node %d)", ranks, list.length < sizeof ranks ? "" : "...", node);
    return name;
}

void warn_of_absence(int rank, int64_t waited, const char *function, const int *ranks, int count) {
    char names[ERROR_TEXT_SIZE / 2];
    struct text text = text_over(names, sizeof names);
    text_add_ranks(&text, ranks, count);
    log_line(LOG_WARN, "rank %d has waited %lld ms in %s for %s%s", rank,
             (long long)(waited / MILLISECOND), function, names,
             text.length < sizeof names ? "" : "...");
}
