/* The interval tree, on seeded random ranges, against a scan of all of them. */
#include "base/range_tree.h"

#include "costs/suite.h"
#include "support/random.h"

enum { NODES = 200, SPAN = 1000, ROUNDS = 20000 };

struct model {
    struct range_tree tree;
    struct range_node nodes[NODES];
    uint64_t inserted_at[NODES]; /* 0 for one that is not in the tree */
};

static bool matches(const struct model *model, int i, struct range_query query) {
    return model->inserted_at[i] && model->nodes[i].start < query.before &&
           model->nodes[i].end > query.after;
}

static bool precedes(const struct model *model, const struct range_node *a,
                     const struct range_node *b) {
    return a->start != b->start
               ? a->start < b->start
               : model->inserted_at[a - model->nodes] < model->inserted_at[b - model->nodes];
}

static void check_matches(struct model *model, struct range_query query, uint64_t weight) {
    int count = 0;
    uint64_t heaviest = weight;
    for (int i = 0; i < NODES; i++)
        if (matches(model, i, query)) {
            count++;
            heaviest = max_size(heaviest, model->nodes[i].weight);
        }
    for (struct range_node *node = range_tree_last(&model->tree, query), *later = NULL; node;
         later = node, node = range_tree_previous(node, query), count--)
        assert_true(matches(model, (int)(node - model->nodes), query) &&
                    (!later || precedes(model, node, later)));
    assert_int_equal(count, 0);
    const struct range_node *found = range_tree_heaviest(&model->tree, query, weight);
    assert_true(found ? matches(model, (int)(found - model->nodes), query) &&
                            found->weight == heaviest && heaviest > weight
                      : heaviest == weight);
}

static void check_first_fit(const struct model *model, uint64_t weight) {
    const struct range_node *first = NULL;
    for (int i = 0; i < NODES; i++)
        if (model->inserted_at[i] && model->nodes[i].weight >= weight &&
            (!first || precedes(model, &model->nodes[i], first)))
            first = &model->nodes[i];
    assert_ptr_equal(range_tree_first_fit(&model->tree, weight), first);
}

static void it_finds_what_a_scan_finds(void **state) {
    static struct model model;
    uint64_t random = 1;
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        const size_t i = random_below(&random, NODES);
        const uint64_t start = random_below(&random, SPAN), from = random_below(&random, SPAN);
        if (model.inserted_at[i]) {
            range_tree_remove(&model.tree, &model.nodes[i]);
        } else {
            model.nodes[i] = (struct range_node){start, start + 1 + random_below(&random, 100),
                                                 .weight = random_below(&random, SPAN)};
            range_tree_insert(&model.tree, &model.nodes[i]);
        }
        model.inserted_at[i] = model.inserted_at[i] ? 0 : round;
        const uint64_t to = from + 1 + random_below(&random, 50);
        check_matches(&model, ranges_overlapping(from, to), random_below(&random, SPAN));
        check_matches(&model, ranges_containing(from, to), 0);
        check_first_fit(&model, random_below(&random, SPAN));
    }
}

int test_range_tree(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_what_a_scan_finds)};
    return cmocka_run_group_tests_name("range tree", tests, NULL, NULL);
}
