/* Stray connections to the socket of this test's own rank 0, before rank 1 arrives.

   Rank 0 waits far longer than any other party, so a stray that held it up would fail the test. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <tutti/version.h>

#include "base/clock.h"
#include "base/text.h"
#include "control/meet/reception.h"
#include "device/host/memfd.h"
#include "unit/suite.h"

enum { PATIENCE_MS = 30000, HOST_PATIENCE_MS = 10 * PATIENCE_MS };

static struct job {
    struct job_id id;
    pthread_t host;
    atomic_bool over;
    tutti_status host_status;
    int numbers[2]; /* as rank 0 gathered them */
} job;

static tutti_status stop_when_over(void *unused) {
    return atomic_load(&job.over) ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

static tutti_status join_and_gather(const struct job_id *id, int rank, int number, int *numbers) {
    struct hub hub;
    struct layout layout;
    if (layout_make(&layout, rank, 2, NULL) != TUTTI_OK)
        return TUTTI_ERR_NO_MEMORY;
    tutti_status status = hub_join(&hub, id, &layout, rank == 0 ? HOST_PATIENCE_MS : PATIENCE_MS,
                                   (struct interrupt){.check = stop_when_over});
    if (status == TUTTI_OK)
        status = hub_allgather(&hub, &number, numbers, sizeof number);
    int memory = -1;
    if (status == TUTTI_OK && rank == 0)
        status = memfd_open(1, &memory);
    if (status == TUTTI_OK && (status = hub_share(&hub, 0, &memory)) == TUTTI_OK)
        close(memory);
    hub_close(&hub);
    layout_free(&layout);
    return status;
}

static void *be_rank_0(void *unused) {
    job.host_status = join_and_gather(&job.id, 0, 100, job.numbers);
    return NULL;
}

static int start_rank_0(void **state) {
    tutti_id id;
    memset(&job, 0, sizeof job);
    return tutti_id_create(&id) != TUTTI_OK || id_read(&id, &job.id) != TUTTI_OK ||
           pthread_create(&job.host, NULL, be_rank_0, NULL) != 0;
}

static int stop_rank_0(void **state) {
    return atomic_exchange(&job.over, true) ? 0 : pthread_join(job.host, NULL);
}

static socklen_t name_of_job(struct sockaddr_un *name) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    struct text path = text_over(name->sun_path + 1, sizeof name->sun_path - 1);
    text_add(&path, "tutti-");
    for (size_t i = 0; i < sizeof job.id.address; i++)
        text_add(&path, "%02x", job.id.address[i]);
    return (socklen_t)(sizeof name->sun_family + 1 + path.length);
}

static int open_stray(void) {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

static int connect_to_job(int stray) {
    struct sockaddr_un name;
    const socklen_t length = name_of_job(&name);
    assert_true(stray >= 0);
    for (const int64_t start = clock_now(); connect(stray, (struct sockaddr *)&name, length) < 0;) {
        assert_true(clock_now() - start < PATIENCE_MS * MILLISECOND);
        clock_back_off(start);
    }
    return stray;
}

static int connect_stray(void) {
    return connect_to_job(open_stray());
}

static void assert_closed_without_a_word(int stray) {
    char byte, descriptors[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = descriptors,
                             .msg_controllen = sizeof descriptors};
    assert_int_equal(poll(&(struct pollfd){stray, POLLIN, 0}, 1, PATIENCE_MS), 1);
    const ssize_t length = recvmsg(stray, &message, MSG_DONTWAIT);
    assert_true((length == 0 && message.msg_controllen == 0) ||
                (length < 0 && errno == ECONNRESET));
    close(stray);
}

static void assert_rank_1_gets_its_place(void) {
    static const int expected[] = {100, 101};
    int numbers[2] = {0};
    assert_int_equal(join_and_gather(&job.id, 1, 101, numbers), TUTTI_OK);
    assert_int_equal(stop_rank_0(NULL), 0);
    assert_int_equal(job.host_status, TUTTI_OK);
    assert_memory_equal(numbers, expected, sizeof expected);
    assert_memory_equal(job.numbers, expected, sizeof expected);
}

/* There are more of them than rank 0 has room for. */
static void idle_connections(void **state) {
    int strays[TUTTI_MAX_NODE_RANKS + 8];
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        strays[i] = connect_stray();
    assert_rank_1_gets_its_place();
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        assert_closed_without_a_word(strays[i]);
}

static void a_connection_that_hangs_up(void **state) {
    close(connect_stray());
    assert_rank_1_gets_its_place();
}

/* One of the lengths is that of a greeting, and one that of a report of failure. */
static void junk_of_every_length(void **state) {
    char junk[2 * ERROR_TEXT_SIZE];
    memset(junk, 0x5a, sizeof junk);
    for (size_t length = 0; length <= sizeof junk; length++) {
        const int stray = connect_stray();
        assert_int_equal(send(stray, junk, length, MSG_NOSIGNAL), length);
        assert_closed_without_a_word(stray);
    }
    assert_rank_1_gets_its_place();
}

static void a_secret_with_one_wrong_bit(void **state) {
    for (size_t i = 0; i < sizeof job.id.secret; i++) {
        struct job_id wrong = job.id;
        int numbers[2];
        wrong.secret[i] ^= 1 << i % 8;
        assert_int_equal(join_and_gather(&wrong, 1, 999, numbers), TUTTI_ERR_PEER_LOST);
    }
    assert_rank_1_gets_its_place();
}

/* It asks for rank 1's place, and stays to listen while rank 0 hands out a descriptor. */
static void a_greeting_that_lacks_only_the_secret(void **state) {
    struct hello hello = {.rank = 1, .size = 2};
    const int stray = connect_stray();
    strncpy(hello.version, tutti_version(), sizeof hello.version - 1);
    assert_int_equal(packet_send(stray, 0, &hello, sizeof hello, -1, (struct deadline){0}),
                     TUTTI_OK);
    assert_rank_1_gets_its_place();
    assert_closed_without_a_word(stray);
}

static struct deadline patiently(void) {
    return (struct deadline){.at = clock_now() + PATIENCE_MS * MILLISECOND};
}

static void *be_rank_1(void *status) {
    int numbers[2];
    *(tutti_status *)status = join_and_gather(&job.id, 1, 101, numbers);
    return NULL;
}

/* Holds the job's name before rank 0 does, and keeps what rank 1 says and where it called from. */
static void overhear(struct hello *hello, struct sockaddr_un *from, socklen_t *length) {
    const int listener = open_stray();
    tutti_status status = TUTTI_OK;
    pthread_t guest;
    memset(&job, 0, sizeof job);
    assert_int_equal(id_make(&job.id), TUTTI_OK);
    *length = name_of_job(from);
    assert_true(bind(listener, (struct sockaddr *)from, *length) == 0 && listen(listener, 1) == 0);
    assert_int_equal(pthread_create(&guest, NULL, be_rank_1, &status), 0);
    *length = sizeof *from;
    const int stray = accept(listener, (struct sockaddr *)from, length);
    close(listener);
    assert_int_equal(packet_receive(stray, 1, hello, sizeof *hello, NULL, patiently()), TUTTI_OK);
    assert_null(memmem(hello, sizeof *hello, job.id.secret, sizeof job.id.secret / 2));
    assert_int_equal(
        packet_send(stray, 1, &(struct welcome){0}, sizeof(struct welcome), -1, patiently()),
        TUTTI_OK);
    assert_int_equal(pthread_join(guest, NULL), 0);
    assert_int_equal(status, TUTTI_ERR_MISMATCH);
    assert_int_equal(packet_receive(stray, 1, NULL, 0, NULL, patiently()), TUTTI_ERR_MISMATCH);
    assert_closed_without_a_word(stray);
    assert_int_equal(pthread_create(&job.host, NULL, be_rank_0, NULL), 0);
}

static void a_greeting_that_is_passed_on(void **state) {
    struct sockaddr_un from;
    struct hello hello;
    overhear(&hello, &from, &(socklen_t){0});
    const int stray = connect_stray();
    assert_int_equal(packet_send(stray, 0, &hello, sizeof hello, -1, patiently()), TUTTI_OK);
    assert_closed_without_a_word(stray);
    assert_rank_1_gets_its_place();
}

/* From the name that rank 1 has given up. It gets a welcome, and nothing to go with it. */
static void a_greeting_that_is_repeated(void **state) {
    struct sockaddr_un from;
    struct hello hello;
    struct welcome welcome;
    socklen_t length;
    overhear(&hello, &from, &length);
    const int stray = open_stray();
    assert_int_equal(bind(stray, (struct sockaddr *)&from, length), 0);
    connect_to_job(stray);
    assert_int_equal(packet_send(stray, 0, &hello, sizeof hello, -1, patiently()), TUTTI_OK);
    assert_int_equal(packet_receive(stray, 0, &welcome, sizeof welcome, NULL, patiently()),
                     TUTTI_OK);
    assert_int_equal(packet_send(stray, 0, &welcome.proof, sizeof welcome.proof, -1, patiently()),
                     TUTTI_OK);
    assert_int_equal(packet_receive(stray, 0, NULL, 0, NULL, patiently()), TUTTI_ERR_MISMATCH);
    assert_non_null(strstr(tutti_last_error(), "lacks the id"));
    assert_closed_without_a_word(stray);
}

int test_rendezvous(void) {
    static const struct CMUnitTest rendezvous[] = {
        cmocka_unit_test_setup_teardown(idle_connections, start_rank_0, stop_rank_0),
        cmocka_unit_test_setup_teardown(a_connection_that_hangs_up, start_rank_0, stop_rank_0),
        cmocka_unit_test_setup_teardown(junk_of_every_length, start_rank_0, stop_rank_0),
        cmocka_unit_test_setup_teardown(a_secret_with_one_wrong_bit, start_rank_0, stop_rank_0),
        cmocka_unit_test_setup_teardown(a_greeting_that_lacks_only_the_secret, start_rank_0,
                                        stop_rank_0),
        cmocka_unit_test_teardown(a_greeting_that_is_passed_on, stop_rank_0),
        cmocka_unit_test_teardown(a_greeting_that_is_repeated, stop_rank_0),
    };
    return cmocka_run_group_tests(rendezvous, NULL, NULL);
}
