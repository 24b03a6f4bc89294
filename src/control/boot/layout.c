/* Makes layouts. */
#include "control/boot/layout.h"

#include <stdlib.h>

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
        int local_size = layout->starts[node + 1];
        layout->min_local_size = MIN(layout->min_local_size, local_size);
        layout->max_local_size = MAX(layout->max_local_size, local_size);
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

/* A node's label is its last rank in the child. */
tutti_status layout_of_child(struct layout *layout, const struct layout *parent, const int *ranks,
                             int size) {
    int *labels = calloc((size_t)size + (size_t)parent->nodes, sizeof *labels), own = 0;
    if (!labels)
        return error_from_errno("allocate the list of ranks");
    for (int rank = size - 1, *last_on = labels + size; rank >= 0; rank--) {
        int *last = &last_on[parent->node_of[ranks[rank]]];
        labels[rank] = *last = *last ? *last : rank;
        own = ranks[rank] == parent->rank ? rank : own;
    }
    tutti_status status = layout_make(layout, own, size, labels);
    free(labels);
    return status;
}

void layout_free(struct layout *layout) {
    free(layout->node_of);
    *layout = (struct layout){0};
}

int layout_list(const struct layout *layout, int node, struct rank_set set, int *ranks) {
    int count = 0;
    FOR_EACH_RANK_IN (set, local)
        ranks[count++] = layout_ranks(layout, node)[local];
    return count;
}

void text_add_ranks(struct text *text, const int *ranks, int count, int runs) {
    text_add(text, count == 1 ? "rank " : "ranks ");
    int first = 0;
    for (int last = 0; first < count && runs-- > 0; first = ++last) {
        while (last + 1 < count && ranks[last + 1] == ranks[last] + 1)
            last++;
        text_add(text, "%s%d", first ? "," : "", ranks[first]);
        if (last > first)
            text_add(text, "-%d", ranks[last]);
    }
    if (first < count)
        text_add(text, " and %d more", count - first);
}

struct phrase name_ranks(const int *ranks, int count) {
    enum { MAX_RUNS = 8 };
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add_ranks(&text, ranks, count, MAX_RUNS);
    return phrase;
}

struct phrase name_node(const struct layout *layout, int node) {
    struct phrase ranks = name_ranks(layout_ranks(layout, node), layout_local_size(layout, node));
    return phrase_of("%s (node %d)", ranks.text, node);
}

void warn_of_absence(int rank, int64_t waited, const char *function, const int *ranks, int count) {
    if (count > 0)
        log_line(LOG_WARN, "rank %d has waited %lld ms in %s for %s", rank,
                 (long long)(waited / MILLISECOND), function, name_ranks(ranks, count).text);
}
