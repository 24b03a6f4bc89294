/* Frames on a connection, and its end. */
#include <string.h>
#include <unistd.h>

#include "support/random.h"
#include "unit/sockets.h"

static struct conn near, far;

static int connect_both(void **family) {
    const int listening = open_bound(any_name(*(int *)*family));
    assert_int_equal(listen(listening, 1), 0);
    near = connect_to(listening, NULL);
    far = accept_from(listening);
    near.peer = 1;
    return close(listening);
}

static int close_both(void **state) {
    conn_close(&near);
    conn_close(&far);
    return 0;
}

static void read_while_flushing(void *data, size_t bytes) {
    for (const int64_t end = patiently().at; !conn_read(&near, data, bytes); conn_flush(&far))
        assert_true(conn_works(&near) && conn_works(&far) && clock_now() < end);
}

/* Together they are far longer than the sockets' buffers. The second half is posted behind a queue
   that is partly sent. */
static void long_frames(void **state) {
    enum { FRAMES = 40, LONGEST = 1 << 20 };
    static unsigned char sent[LONGEST + FRAMES], got[LONGEST];
    uint64_t random = 3, posted = 0;
    uint32_t lengths[FRAMES];
    setsockopt(far.socket, SOL_SOCKET, SO_SNDBUF, &(int){1 << 17}, sizeof(int));
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (unsigned char)random_next(&random);
    for (uint64_t taken = 0; taken < FRAMES; taken++) {
        struct frame frame;
        for (; posted < FRAMES && posted < taken + FRAMES / 2; posted++) {
            lengths[posted] = (uint32_t)random_below(&random, posted % 2 ? LONGEST : 3);
            conn_post(&far, (struct frame){FRAME_DATA, lengths[posted], .subject = posted},
                      sent + posted);
        }
        assert_true(taken > 0 || conn_is_unacknowledged(&far));
        read_while_flushing(&frame, sizeof frame);
        assert_true(frame.subject == taken && frame.bytes == lengths[taken]);
        read_while_flushing(got, frame.bytes);
        assert_memory_equal(got, sent + taken, frame.bytes);
    }
    assert_null(far.unsent);
}

static void a_peers_last_message_is_read(void **family) {
    const bool passes = *(int *)*family == AF_UNIX;
    int value = 0, passed = -1;
    assert_int_equal(
        conn_send(&far, &(int){7}, sizeof(int), passes ? STDERR_FILENO : -1, patiently()),
        TUTTI_OK);
    conn_close(&far);
    assert_int_equal(
        conn_receive(&near, &value, sizeof value, passes ? &passed : NULL, patiently()), TUTTI_OK);
    assert_int_equal(value, 7);
    assert_true(!passes || close(passed) == 0);
    assert_int_equal(conn_receive(&near, &value, sizeof value, NULL, patiently()),
                     TUTTI_ERR_PEER_LOST);
    assert_error_says("rank 1 went away");
    assert_int_equal(near.error, EPIPE);
}

static void sends_do_not_hide_the_error_of_a_peer_that_has_gone(void **state) {
    const struct error error = error_of_rank(1, FAIL(TUTTI_ERR_NO_MEMORY, "its reason"));
    conn_send_error(&far, &error);
    conn_close(&far);
    tutti_private_error("something else");
    for (int i = 0; i < 3; i++)
        assert_int_equal(conn_send(&near, "", 0, -1, patiently()), TUTTI_OK);
    assert_int_equal(conn_receive(&near, NULL, 0, NULL, patiently()), TUTTI_ERR_NO_MEMORY);
    assert_string_equal(tutti_last_error(), "rank 1: its reason");
    assert_int_equal(error_of(TUTTI_ERR_NO_MEMORY).rank, 1);
}

static void a_silent_peer_and_a_wrong_length(void **state) {
    int value;
    assert_int_equal(conn_receive(&near, &value, sizeof value, NULL, (struct deadline){0}),
                     TUTTI_ERR_TIMEOUT);
    assert_error_says("rank 1 did not answer");
    conn_post(&far, (struct frame){FRAME_DATA, .bytes = 8}, "too long");
    assert_int_equal(conn_receive(&near, &value, sizeof value, NULL, patiently()),
                     TUTTI_ERR_MISMATCH);
    assert_error_says("rank 1 sent a malformed message");
}

/* A shrink takes an orderly end as proof that nothing more was said. */
static void a_close_with_unsent_bytes_is_a_reset(void **state) {
    static char bytes[1 << 20];
    while (!far.unsent)
        conn_post(&far, (struct frame){FRAME_DATA, .bytes = sizeof bytes}, bytes);
    conn_close(&far);
    while (read_patiently(&near, bytes, sizeof bytes))
        continue;
    assert_int_equal(near.error, ECONNRESET);
}

int test_conn(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_FAMILIES(long_frames, connect_both, close_both),
        ON_BOTH_FAMILIES(a_peers_last_message_is_read, connect_both, close_both),
        ON_BOTH_FAMILIES(sends_do_not_hide_the_error_of_a_peer_that_has_gone, connect_both,
                         close_both),
        ON_BOTH_FAMILIES(a_silent_peer_and_a_wrong_length, connect_both, close_both),
        ON_FAMILY(AF_INET, a_close_with_unsent_bytes_is_a_reset, connect_both, close_both),
    };
    return cmocka_run_group_tests_name("conn", tests, NULL, NULL);
}
