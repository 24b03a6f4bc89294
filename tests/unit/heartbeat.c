/* What the control thread makes of the marks that slow waits leave. */
#include "control/health/heartbeat.h"
#include "control/oob/catch_up.h"
#include "unit/suite.h"

enum { CALL = 7, HASH = 0x1234, PEER = 1 };

static struct layout layout;
static struct call_log call_log;
static struct abort_page abort_page;
static struct doorbell doorbell;
static struct wait_tracker tracker;

static int open_rank(void **state) {
    doorbell = (struct doorbell){0};
    abort_page = (struct abort_page){.doorbells = &doorbell, .doorbell_count = 1};
    tracker = (struct wait_tracker){.layout = &layout, .log = &call_log, .heartbeat.now = SECOND};
    return layout_make(&layout, 0, 2, NULL) != TUTTI_OK;
}

static int close_rank(void **state) {
    layout_free(&layout);
    return 0;
}

/* Number 0 is a send or receive. */
static void leave_mark(uint64_t number) {
    abort_page_slow_call(&abort_page, number, HASH)->marks[PEER] = SLOW_MARK(0, number);
}

/* Gives the wait in a collective that the round publishes. */
static struct wait_info round_after(int64_t span) {
    tracker.heartbeat.now += span;
    wait_tracker_update(&tracker, &abort_page, false);
    return tracker.heartbeat.waits[0];
}

static void a_wait_ends_with_its_marks(void **state) {
    leave_mark(CALL);
    assert_int_equal(round_after(0).number, CALL);
    assert_false(round_after(SECOND).is_waiting);
}

static void a_pause_that_is_seen_late_is_still_a_wait(void **state) {
    leave_mark(CALL);
    round_after(0);
    round_after(SECOND);
    doorbell.state = DOORBELL_PAUSED;
    const struct wait_info wait = round_after(SECOND);
    assert_true(wait.is_waiting && wait.number == CALL && wait.peer == PEER);
}

static void a_pause_belongs_to_the_latest_marks(void **state) {
    leave_mark(CALL);
    round_after(0);
    leave_mark(0);
    doorbell.state = DOORBELL_PAUSED;
    assert_false(round_after(SECOND).is_waiting);
    assert_true(tracker.heartbeat.waits[1].is_waiting);
}

static void later_calls_do_not_hide_a_catch_up(void **state) {
    const int64_t now = clock_now();
    catch_up_note(now - 20 * SECOND);
    catch_up_note(now);
    assert_true(catch_up_idle_time(10 * SECOND) < 5 * SECOND);
}

int test_heartbeat(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_wait_ends_with_its_marks, open_rank, close_rank),
        cmocka_unit_test_setup_teardown(a_pause_that_is_seen_late_is_still_a_wait, open_rank,
                                        close_rank),
        cmocka_unit_test_setup_teardown(a_pause_belongs_to_the_latest_marks, open_rank, close_rank),
        cmocka_unit_test(later_calls_do_not_hide_a_catch_up),
    };
    return cmocka_run_group_tests_name("heartbeat", tests, NULL, NULL);
}
