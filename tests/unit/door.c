/* A door of this test's own on the loopback address, and those who call at it.

   The door waits far longer than any caller, so a stray that held it up would fail the test. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "control/net/door.h"
#include "unit/suite.h"

#define PATIENCE (30 * SECOND)

static const unsigned char key[] = "the job's secret";

static struct house {
    struct door door;
    struct endpoint endpoint;
    pthread_t keeper;
    atomic_bool over;
    atomic_int admitted;
} house;

static struct deadline patiently(void) {
    return (struct deadline){.at = clock_now() + PATIENCE};
}

static tutti_status stop_when_over(void *unused) {
    return atomic_load(&house.over) ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

static void *keep_door(void *unused) {
    const struct deadline deadline = {clock_now() + 10 * PATIENCE, {.check = stop_when_over}};
    for (int socket; door_admit(&house.door, key, deadline, &socket) == TUTTI_OK; close(socket)) {
        house.admitted++;
        wire_send(socket, "!", 1, deadline);
    }
    return NULL;
}

static void add_address(struct endpoint *endpoint, const char *text) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {inet_addr(text)}};
    addresses_add(&endpoint->addresses, (struct sockaddr *)&address);
}

static int open_house_at(const uint16_t *ports) {
    memset(&house, 0, sizeof house);
    if (door_open(&house.door, ports) != TUTTI_OK)
        return 1;
    add_address(&house.endpoint, "127.0.0.1");
    house.endpoint.ports[0] = house.door.port;
    return pthread_create(&house.keeper, NULL, keep_door, NULL);
}

static int open_house(void **state) {
    return open_house_at(NULL);
}

static int close_house(void **state) {
    house.over = true;
    pthread_join(house.keeper, NULL);
    door_close(&house.door);
    return 0;
}

static int connect_stray(void) {
    const union socket_address door = addresses_at(&house.endpoint.addresses, 0, house.door.port);
    const int stray = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(stray, &door.any, sizeof door), 0);
    return stray;
}

static void assert_dropped(int stray) {
    char byte;
    assert_int_equal(wire_receive(stray, &byte, 1, patiently()), TUTTI_ERR_PEER_LOST);
    close(stray);
}

static void assert_only_a_holder_gets_in(struct endpoint endpoint) {
    int socket = -1;
    char byte;
    assert_int_equal(door_dial(&endpoint, key, patiently(), &socket), TUTTI_OK);
    assert_int_equal(wire_receive(socket, &byte, 1, patiently()), TUTTI_OK);
    assert_int_equal(house.admitted, 1);
    assert_memory_equal(&endpoint, &house.endpoint, sizeof endpoint);
    close(socket);
}

/* There are more of them than the lobby holds, and some stop halfway through a knock. */
static void idle_connections(void **state) {
    int strays[2 * DOOR_LOBBY_SIZE];
    for (size_t i = 0; i < COUNT_OF(strays); i++) {
        strays[i] = connect_stray();
        assert_int_equal(send(strays[i], KNOCK_MAGIC, i % 4, 0), i % 4);
    }
    assert_only_a_holder_gets_in(house.endpoint);
    assert_dropped(strays[0]);
    for (size_t i = 1; i < COUNT_OF(strays); i++)
        close(strays[i]);
}

/* To a parser of lengths, all ones would be the largest. */
static void junk_and_oversized_lengths(void **state) {
    static char junk[1 << 20];
    const size_t lengths[] = {sizeof(struct knock), 100, sizeof junk};
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        const int stray = connect_stray();
        memset(junk, i % 2 ? 0xff : 'G', sizeof junk);
        send(stray, junk, lengths[i / 2], MSG_NOSIGNAL | MSG_DONTWAIT);
        assert_dropped(stray);
    }
    close(connect_stray());
    assert_only_a_holder_gets_in(house.endpoint);
}

/* The first sends back the door's own proof, and the second one that was right for the first. */
static void reflected_and_replayed_proofs(void **state) {
    const struct knock knock = {KNOCK_MAGIC, "always the same"};
    uint64_t earlier = 0;
    for (int replays = 0; replays < 2; replays++) {
        struct challenge challenge;
        const int stray = connect_stray();
        assert_int_equal(wire_send(stray, &knock, sizeof knock, patiently()), TUTTI_OK);
        assert_int_equal(wire_receive(stray, &challenge, sizeof challenge, patiently()), TUTTI_OK);
        assert_null(memmem(&challenge, sizeof challenge, key, 4));
        wire_send(stray, replays ? &earlier : &challenge.proof, sizeof earlier, patiently());
        assert_dropped(stray);
        earlier = proof_by(PROVER_CALLER, key, &knock, &challenge);
    }
    assert_only_a_holder_gets_in(house.endpoint);
}

static void a_key_with_one_wrong_bit(void **state) {
    for (size_t i = 0; i < SIPHASH_KEY_BYTES; i++) {
        unsigned char wrong[SIPHASH_KEY_BYTES];
        struct endpoint endpoint = house.endpoint;
        int socket = -1;
        memcpy(wrong, key, sizeof wrong);
        wrong[i] ^= 1 << i % 8;
        assert_int_equal(door_dial(&endpoint, wrong, patiently(), &socket), TUTTI_ERR_PEER_LOST);
        assert_non_null(strstr(tutti_last_error(), "127.0.0.1 (not this job)"));
    }
    assert_only_a_holder_gets_in(house.endpoint);
}

/* Nobody keeps the other door, so it takes connections and never answers. */
static void a_silent_port_comes_first(void **state) {
    struct door silent;
    struct endpoint endpoint = house.endpoint;
    int socket = -1;
    assert_int_equal(door_open(&silent, NULL), TUTTI_OK);
    endpoint.ports[0] = silent.port;
    const struct deadline soon = {.at = clock_now() + 20 * MILLISECOND};
    assert_int_equal(door_dial(&endpoint, key, soon, &socket), TUTTI_ERR_TIMEOUT);
    assert_non_null(strstr(tutti_last_error(), "127.0.0.1 (no answer)"));
    endpoint.ports[1] = house.door.port;
    assert_only_a_holder_gets_in(endpoint);
    door_close(&silent);
}

static tutti_status open_house_once(void *ports) {
    return house.door.port || open_house_at(ports) == 0 ? TUTTI_OK : TUTTI_ERR_SYSTEM;
}

/* A socket that is only bound refuses calls. The house opens there once the caller is idle. */
static void a_door_opens_late_beside_a_silent_port(void **state) {
    struct door silent;
    struct endpoint endpoint = {0};
    union socket_address address = {.v4.sin_family = AF_INET};
    int socket = -1, placeholder = wire_open(AF_INET);
    setsockopt(placeholder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    assert_int_equal(door_open(&silent, NULL), TUTTI_OK);
    assert_int_equal(bind(placeholder, &address.any, sizeof address), 0);
    assert_int_equal(getsockname(placeholder, &address.any, &(socklen_t){sizeof address}), 0);
    uint16_t ports[MOST_PORTS] = {ntohs(address.v4.sin_port)};
    add_address(&endpoint, "127.0.0.1");
    endpoint.ports[0] = silent.port;
    endpoint.ports[1] = ports[0];
    const struct deadline deadline = {clock_now() + PATIENCE, {open_house_once, ports}};
    assert_int_equal(door_dial(&endpoint, key, deadline, &socket), TUTTI_OK);
    assert_int_equal(endpoint.ports[0], ports[0]);
    close(socket);
    close(placeholder);
    door_close(&silent);
}

static void a_port_that_is_taken(void **state) {
    struct door second = {0};
    uint16_t ports[MOST_PORTS] = {house.door.port};
    assert_int_equal(door_open(&second, ports), TUTTI_ERR_SYSTEM);
    assert_int_equal(door_open(&second, NULL), TUTTI_OK);
    ports[1] = second.port;
    door_close(&second);
    assert_int_equal(door_open(&second, ports), TUTTI_OK);
    assert_int_equal(second.port, ports[1]);
    door_close(&second);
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

#define AT_A_DOOR(test) cmocka_unit_test_setup_teardown(test, open_house, close_house)

int test_door(void) {
    static const struct CMUnitTest door[] = {
        AT_A_DOOR(idle_connections),
        AT_A_DOOR(junk_and_oversized_lengths),
        AT_A_DOOR(reflected_and_replayed_proofs),
        AT_A_DOOR(a_key_with_one_wrong_bit),
        AT_A_DOOR(a_silent_port_comes_first),
        cmocka_unit_test_teardown(a_door_opens_late_beside_a_silent_port, close_house),
        AT_A_DOOR(a_port_that_is_taken),
        cmocka_unit_test(siphash_vectors),
        cmocka_unit_test(interface_filters),
    };
    return cmocka_run_group_tests(door, NULL, NULL);
}
