/* Every rank chooses the same direct route for a call, also where their lengths differ. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "core/route.h"

static struct estimate quick_when_small(const void *state, const struct call *call) {
    return (struct estimate){(double)call->bytes, "small"};
}

static struct estimate steady_but_picky(const void *state, const struct call *call) {
    return call->signature.kind == GATHER ? ESTIMATE_DECLINED : (struct estimate){1000, "steady"};
}

static const struct transport small = {.cost = quick_when_small},
                              picky = {.cost = steady_but_picky, .declines = true};

static const struct transport *chosen(bool small_is_fallback, collective kind, size_t bytes) {
    const struct routes routes = {
        .count = 2, .open = {{&small, .is_fallback = small_is_fallback}, {.transport = &picky}}};
    const struct call call = {.signature = {kind, TUTTI_U8, .count = kind == ALLTOALLV ? 0 : bytes},
                              .bytes = bytes};
    struct estimate estimate;
    return routes_choose(&routes, &call, &estimate)->transport;
}

static void the_cheapest_that_takes_it(void **state) {
    assert_ptr_equal(chosen(false, ALLTOALL, 10), &small);
    assert_ptr_equal(chosen(false, ALLTOALL, 10000), &picky);
    assert_ptr_equal(chosen(false, GATHER, 10000), &small);
}

static void a_fallback_takes_the_rest(void **state) {
    assert_ptr_equal(chosen(true, ALLTOALL, 10), &picky);
    assert_ptr_equal(chosen(true, GATHER, 10), &small);
}

static void own_lengths_do_not_count(void **state) {
    assert_ptr_equal(chosen(false, ALLTOALLV, 10), chosen(false, ALLTOALLV, 10000));
    assert_ptr_equal(chosen(false, SEND, 10), chosen(false, SEND, 10000));
    assert_ptr_equal(chosen(false, SEND, 10), chosen(false, RECV, 10000));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cheapest_that_takes_it),
                                       cmocka_unit_test(a_fallback_takes_the_rest),
                                       cmocka_unit_test(own_lengths_do_not_count)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
