/* The listener, its handshake and the dialer. One thread plays all parts in turn, so a listener
   that waited for any one caller would never let a test end. */
#include <string.h>
#include <unistd.h>

#include "control/sock/dialer.h"
#include "unit/sockets.h"

static struct key other_key = {.bytes = "another job's.."},
                  key = {"the job's secret", 7, &other_key};

static struct server {
    struct listener listener;
    int admitted;
    struct handshake last; /* of the latest that was */
} server;

static void listen_at(struct listener *listener, struct name name) {
    assert_true(listener_open(listener, &name.ip.any, name.length, -1));
}

static int open_server(void **family) {
    listen_at(&server.listener, any_name(*(int *)*family));
    return 0;
}

static int close_server(void **state) {
    listener_close(&server.listener);
    memset(&server, 0, sizeof server);
    return 0;
}

static void serve(void) {
    for (struct conn conn; listener_accept(&server.listener, &key, &conn) == TUTTI_OK;
         conn_close(&conn)) {
        server.admitted++;
        server.last = conn.handshake;
    }
}

static void await_answer(const struct conn *conn) {
    for (const int64_t end = patiently().at; !conn_has_input(conn); serve())
        assert_true(clock_now() < end);
}

static struct conn connect_stray(void) {
    return connect_to(server.listener.socket, NULL);
}

static void assert_dropped(struct conn *stray) {
    await_answer(stray);
    assert_ended(stray);
}

static void send_bytes(const struct conn *conn, const void *data, size_t bytes) {
    assert_int_equal(send(conn->socket, data, bytes, MSG_NOSIGNAL), bytes);
}

static struct handshake_message read_message(struct conn *conn) {
    struct handshake_message message;
    assert_true(read_patiently(conn, &message, sizeof message));
    assert_null(memmem(&message, sizeof message, key.bytes, 4));
    return message;
}

/* It has sent its first message. */
static struct conn start_call(struct key with) {
    struct conn conn = connect_stray();
    conn.handshake = (struct handshake){.is_caller = true, .key = with};
    conn.handshake.key.next = NULL;
    assert_false(handshake_advance(&conn, NULL));
    assert_int_equal(conn.handshake.step, 1);
    return conn;
}

/* Gives the caller's error, and closes it. */
static int finish_call(struct conn *conn) {
    while (!handshake_advance(conn, NULL) && !conn->error)
        await_answer(conn);
    conn_close(conn);
    return conn->error;
}

static int call(struct key with) {
    struct conn conn = start_call(with);
    return finish_call(&conn);
}

static void assert_only_a_holder_gets_in(void) {
    assert_int_equal(server.admitted, 0);
    assert_int_equal(call(key), 0);
    assert_int_equal(server.admitted, 1);
}

/* Some stop within the magic. They push each other out, but not a caller that has proved the key.
 */
static void more_idle_connections_than_it_holds(void **state) {
    struct conn strays[TCP_PENDING + UNIX_PENDING], early = start_call(key);
    const size_t count = TCP_PENDING + (size_t)server.listener.room;
    await_answer(&early);
    assert_true(listener_has_caller(&server.listener));
    for (size_t i = 0; i < count; i++) {
        strays[i] = connect_stray();
        send_bytes(&strays[i], HANDSHAKE_MAGIC, i % 4);
        serve();
    }
    assert_only_a_holder_gets_in();
    assert_int_equal(finish_call(&early), 0);
    assert_false(listener_has_caller(&server.listener));
    assert_dropped(&strays[0]);
    listener_close(&server.listener);
    for (size_t i = 1; i < count; i++)
        assert_ended(&strays[i]);
}

/* To a parser of lengths, all ones would be the largest. */
static void junk_of_every_length(void **state) {
    static char junk[1 << 20];
    for (size_t length = 0; length <= sizeof junk; length += length < 128 ? 1 : length) {
        struct conn stray = connect_stray();
        memset(junk, length % 3 ? 0xff : 'G', length);
        send(stray.socket, junk, length, MSG_NOSIGNAL);
        if (length < sizeof(struct handshake_message))
            shutdown(stray.socket, SHUT_WR);
        assert_dropped(&stray);
    }
    assert_only_a_holder_gets_in();
}

static void a_key_with_one_wrong_bit(void **state) {
    for (size_t i = 0; i < sizeof key.bytes; i++) {
        struct key wrong = key;
        wrong.bytes[i] ^= 1 << i % 8;
        assert_int_equal(call(wrong), EKEYREJECTED);
    }
    assert_only_a_holder_gets_in();
}

static void a_key_for_another_listener(void **state) {
    struct key elsewhere = key;
    elsewhere.listener++;
    assert_int_equal(call(elsewhere), EKEYREJECTED);
    assert_only_a_holder_gets_in();
}

static void any_key_of_the_list(void **state) {
    assert_int_equal(call(other_key), 0);
    assert_memory_equal(server.last.key.bytes, other_key.bytes, sizeof other_key.bytes);
}

/* Makes a good call, which must be the listener's first, and gives the name that it came from. */
static struct name record_call(struct handshake_message messages[HANDSHAKE_STEPS]) {
    struct conn conn = start_call(key);
    const struct name from = name_of(conn.socket);
    await_answer(&conn);
    messages[0] = server.listener.pending[0].handshake.coming;
    assert_int_equal(recv(conn.socket, &messages[1], sizeof *messages, MSG_PEEK), sizeof *messages);
    assert_int_equal(finish_call(&conn), 0);
    messages[2] = server.last.coming;
    server.admitted = 0;
    return from;
}

/* The first message is all that can be repeated. Then the stray sends back the listener's own
   proof, or the one that was right before. */
static void reflected_and_replayed_proofs(void **family) {
    struct handshake_message recorded[HANDSHAKE_STEPS];
    const struct name from = record_call(recorded);
    for (int replays = 0; replays < 2; replays++) {
        struct conn stray =
            connect_to(server.listener.socket, *(int *)*family == AF_UNIX ? &from : NULL);
        send_bytes(&stray, &recorded[0], sizeof recorded[0]);
        await_answer(&stray);
        const struct handshake_message answer = read_message(&stray);
        assert_memory_not_equal(answer.nonce, recorded[0].nonce, sizeof answer.nonce);
        send_bytes(&stray, replays ? &recorded[2] : &answer, sizeof answer);
        assert_dropped(&stray);
    }
    assert_only_a_holder_gets_in();
}

static void a_listener_that_replays_an_answer(void **family) {
    struct handshake_message recorded[HANDSHAKE_STEPS];
    const struct name from = record_call(recorded);
    struct conn conn =
        connect_to(server.listener.socket, *(int *)*family == AF_UNIX ? &from : NULL);
    struct conn impostor = accept_from(server.listener.socket);
    conn.handshake = (struct handshake){.is_caller = true, .key = key};
    handshake_advance(&conn, NULL);
    read_message(&impostor);
    send_bytes(&impostor, &recorded[1], sizeof recorded[1]);
    assert_int_equal(finish_call(&conn), EKEYREJECTED);
    assert_ended(&impostor);
}

/* A refusal sends the message back. */
static void a_proof_that_is_passed_on_under_another_name(void **state) {
    struct conn conn = start_call(key), impostor = accept_from(server.listener.socket);
    struct conn stray = connect_stray();
    const struct handshake_message first = read_message(&impostor);
    send_bytes(&stray, &first, sizeof first);
    await_answer(&stray);
    assert_int_equal(read_message(&stray).proof, first.proof);
    assert_dropped(&stray);
    conn_close(&impostor);
    conn_close(&conn);
    assert_only_a_holder_gets_in();
}

static struct dialer dialer;

/* On success, it checks that only the server's port is left in the endpoint. */
static tutti_status finish_dialling(void) {
    const struct endpoint expected = loopback_endpoint(server.listener.port, 0);
    struct conn conn = {0};
    tutti_status status;
    for (const int64_t start = clock_now(), end = patiently().at;
         (status = dialer_advance(&dialer, &conn)) == TUTTI_IN_PROGRESS; clock_back_off(start)) {
        assert_true(clock_now() < end);
        serve();
    }
    if (status == TUTTI_OK)
        assert_memory_equal(&dialer.endpoint, &expected, sizeof expected);
    assert_int_equal(server.admitted, status == TUTTI_OK);
    conn_close(&conn);
    dialer_close(&dialer);
    return status;
}

static void the_dialer_names_another_job(void **state) {
    dialer_start(&dialer, loopback_endpoint(server.listener.port, 0),
                 (struct key){.bytes = "a wrong one"}, -1);
    assert_int_equal(finish_dialling(), TUTTI_ERR_PEER_LOST);
    assert_error_says("127.0.0.1 (not this job)");
}

/* Nobody serves the other listener, so it takes connections and never answers. */
static void a_silent_port_comes_first(void **state) {
    struct listener silent;
    listen_at(&silent, any_name(AF_INET));
    dialer_start(&dialer, loopback_endpoint(silent.port, server.listener.port), key, -1);
    assert_int_equal(dialer_advance(&dialer, &(struct conn){0}), TUTTI_IN_PROGRESS);
    assert_int_equal(dialer_explain(&dialer), TUTTI_ERR_TIMEOUT);
    assert_error_says("127.0.0.1 (no answer)");
    assert_int_equal(finish_dialling(), TUTTI_OK);
    listener_close(&silent);
}

/* Alone, a port that refuses ends the attempt. Beside a silent one it is tried again. */
static void a_port_opens_late(void **state) {
    struct listener silent;
    const int placeholder = open_bound(any_name(AF_INET));
    const uint16_t port = ntohs(name_of(placeholder).ip.v4.sin_port);
    dialer_start(&dialer, loopback_endpoint(port, 0), key, -1);
    assert_int_equal(finish_dialling(), TUTTI_ERR_PEER_LOST);
    listen_at(&silent, any_name(AF_INET));
    dialer_start(&dialer, loopback_endpoint(silent.port, port), key, -1);
    for (const int64_t end = patiently().at; dialer.attempts[1].error != ECONNREFUSED;)
        assert_true(dialer_advance(&dialer, &(struct conn){0}) == TUTTI_IN_PROGRESS &&
                    clock_now() < end);
    listen_at(&server.listener, name_of(placeholder));
    assert_int_equal(finish_dialling(), TUTTI_OK);
    close(placeholder);
    listener_close(&silent);
}

static void a_port_that_is_taken(void **state) {
    struct listener second = {0};
    const int placeholder = open_bound(any_name(AF_INET));
    uint16_t ports[MAX_PORTS] = {server.listener.port};
    assert_int_equal(listener_open_tcp(&second, ports, -1), TUTTI_ERR_SYSTEM);
    ports[1] = ntohs(name_of(placeholder).ip.v4.sin_port);
    assert_int_equal(listener_open_tcp(&second, ports, -1), TUTTI_OK);
    assert_int_equal(second.port, ports[1]);
    listener_close(&second);
    close(placeholder);
}

/* The key 00 01 .. 0f and the messages 00 01 .., as in SipHash's paper and reference code. */
static void siphash_vectors(void **state) {
    static const struct {
        size_t length;
        uint64_t hash;
    } vectors[] = {{0, 0x726fdb47dd0e0e31}, {1, 0x74f839c593dc67fd},  {7, 0xab0200f58b01d137},
                   {8, 0x93f5f5799a932462}, {15, 0xa129ca6149be45e5}, {63, 0x958a324ceb064572}};
    unsigned char counting[64];
    for (size_t i = 0; i < sizeof counting; i++)
        counting[i] = (unsigned char)i;
    for (size_t i = 0; i < COUNT_OF(vectors); i++)
        assert_int_equal(siphash(counting, counting, vectors[i].length), vectors[i].hash);
}

static void interface_filters(void **state) {
    static const char *const names[] = {"eth0", "eth01", "ib0", "docker0"};
    static const struct {
        const char *filter, *chosen;
    } rows[] = {{"", "1111"},           {"eth", "1100"},
                {"eth0,ib", "1110"},    {"=eth0", "1000"},
                {"=eth0,ib", "1000"},   {"^docker", "1110"},
                {"^docker,ib", "1100"}, {"^ib, ^eth", "0001"},
                {"^=eth0,ib0", "0101"}, {"eth,^=eth01", "1000"},
                {"^ docker", "1110"},   {"lo", "0000"}};
    for (size_t row = 0; row < COUNT_OF(rows); row++)
        for (size_t i = 0; i < COUNT_OF(names); i++)
            if (interface_is_chosen(rows[row].filter, names[i]) != (rows[row].chosen[i] == '1'))
                fail_msg("\"%s\" is wrong about %s", rows[row].filter, names[i]);
}

int test_listener(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_FAMILIES(more_idle_connections_than_it_holds, open_server, close_server),
        ON_BOTH_FAMILIES(junk_of_every_length, open_server, close_server),
        ON_BOTH_FAMILIES(a_key_with_one_wrong_bit, open_server, close_server),
        ON_BOTH_FAMILIES(a_key_for_another_listener, open_server, close_server),
        ON_BOTH_FAMILIES(any_key_of_the_list, open_server, close_server),
        ON_BOTH_FAMILIES(reflected_and_replayed_proofs, open_server, close_server),
        ON_BOTH_FAMILIES(a_listener_that_replays_an_answer, open_server, close_server),
        ON_FAMILY(AF_UNIX, a_proof_that_is_passed_on_under_another_name, open_server, close_server),
        ON_FAMILY(AF_INET, the_dialer_names_another_job, open_server, close_server),
        ON_FAMILY(AF_INET, a_silent_port_comes_first, open_server, close_server),
        ON_FAMILY(AF_INET, a_port_opens_late, NULL, close_server),
        ON_FAMILY(AF_INET, a_port_that_is_taken, open_server, close_server),
        cmocka_unit_test(siphash_vectors),
        cmocka_unit_test(interface_filters),
    };
    return cmocka_run_group_tests_name("listener", tests, NULL, NULL);
}
