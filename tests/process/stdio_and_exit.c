/* The library leaves the standard streams and the end of the process to the program. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/suite.h"
#include "support/clock.h"
#include "support/cluster.h"

static void close_standard(void) {
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++)
        close(number);
}

/* They act as closed ones do, and a library that opens a file later does not get them. */
static void check_reserved(void) {
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++) {
        CHECK(write(number, "x", 1) < 0 && errno == EBADF);
        CHECK(read(number, &(char){0}, 1) < 0 && errno == EBADF);
    }
    const int file = open("/dev/null", O_RDONLY | O_CLOEXEC);
    CHECK_THAT(file > STDERR_FILENO, "a new file got descriptor %d", file);
    close(file);
}

static void closed_streams(struct rank *rank) {
    tutti_buffer *buffer;
    close_standard();
    rank_join(rank);
    check_reserved();
    close_standard();
    struct rank part = rank_split(rank, 0, rank->index);
    check_reserved();
    close_standard();
    CHECK_OK(tutti_buffer_create(part.comm, 1, TUTTI_I32, &buffer));
    check_reserved();
    check_sum(part.comm, 1);
    tutti_buffer_destroy(buffer);
    rank_leave(&part);
}

static void closed_before_the_driver(struct rank *rank) {
    int count;
    close_standard();
    CHECK_OK(tutti_device_count(&count));
    check_reserved();
}

/* Gives the pipe's other end. */
static int redirect_stderr(bool fills) {
    static const char page[4096];
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    while (fills && write(ends[1], page, sizeof page) > 0)
        continue;
    CHECK(fcntl(ends[0], F_SETFL, 0) == 0 && fcntl(ends[1], F_SETFL, 0) == 0);
    CHECK(dup2(ends[1], STDERR_FILENO) >= 0);
    close(ends[1]);
    return ends[0];
}

static void fail_and_leave(struct rank *rank) {
    int values[2] = {0};
    CHECK_STATUS(tutti_allreduce(rank->comm, values, values, 1 + (size_t)rank->index, TUTTI_I32,
                                 TUTTI_SUM, NULL),
                 TUTTI_ERR_MISMATCH);
    rank_leave(rank);
}

static void a_full_pipe(struct rank *rank) {
    char line[1024] = "";
    rank_join(rank);
    const int reader = redirect_stderr(true);
    fail_and_leave(rank);
    /* The line was kept, and comes behind the zeroes. */
    for (size_t length = 0; length == 0 || line[length - 1] != '\n'; length += line[length] != 0)
        CHECK(length + 1 < sizeof line && read(reader, &line[length], 1) == 1);
    CHECK_THAT(strstr(line, "rank 1 called allreduce(2 x i32, sum)"), "the log has: %s", line);
}

static void a_pipe_without_a_reader(struct rank *rank) {
    signal(SIGPIPE, SIG_DFL);
    rank_join(rank);
    close(redirect_stderr(false));
    fail_and_leave(rank);
}

enum ending { EXITS, HAS_A_HANDLER, HAS_QUEUED_WORK, IS_TERMINATED };

static struct {
    enum ending ending;
    tutti_comm *comm, *local;
    tutti_device *host;
    tutti_stream stream;
    int value;
} leftovers;

static void queue_sum(int step) {
    leftovers.value = step + 1;
    CHECK_OK(tutti_allreduce(leftovers.comm, &leftovers.value, &leftovers.value, 1, TUTTI_I32,
                             TUTTI_SUM, leftovers.stream));
}

static void *make_last_call(void *unused) {
    /* Time enough for a process that is going to end too soon. */
    clock_sleep_ms(300);
    check_sum(leftovers.comm, 1);
    if (leftovers.ending >= HAS_QUEUED_WORK)
        queue_sum(2);
    return NULL;
}

static void run_empty_request(void) {
    tutti_request *request;
    CHECK_OK(tutti_request_start(leftovers.comm, NULL, 0, NULL, NULL, &request));
    CHECK_OK(tutti_request_wait(request));
    tutti_request_destroy(request);
}

/* It does not return, since a leak check would miss what only the main thread pointed to. */
static void end_child(int status, void *unused) {
    if (leftovers.ending == HAS_A_HANDLER) {
        queue_sum(2);
        CHECK_OK(tutti_comm_wait(leftovers.comm));
        run_empty_request();
        tutti_comm_destroy(leftovers.local);
        tutti_comm_destroy(leftovers.comm);
        CHECK_OK(tutti_stream_destroy(leftovers.host, leftovers.stream));
    }
    _exit(status);
}

static void refuse_second_exit(void) {
    _exit(EXIT_FAILURE);
}

/* It leaves every kind of the library's threads behind. The log's waits for a full pipe. */
static _Noreturn void end_main_thread(const tutti_id *id) {
    static tutti_comm *unmet;
    tutti_config config = rank_config();
    tutti_id other;
    pthread_t thread;
    if (cluster_ranks() > 0)
        cluster_enter(1);
    if (leftovers.ending == EXITS)
        CHECK(redirect_stderr(true) >= 0 && setenv("TUTTI_LOG", "info", 1) == 0);
    CHECK_OK(tutti_comm_create(id, 1, 2, TUTTI_HOST, &config, &leftovers.comm));
    CHECK_OK(tutti_comm_create_local((int[]){TUTTI_HOST}, 1, &config, &leftovers.local));
    CHECK_OK(tutti_device_open(TUTTI_HOST, &leftovers.host));
    CHECK_OK(tutti_stream_create(leftovers.host, &leftovers.stream));
    run_empty_request();
    CHECK_OK(tutti_id_create(&other));
    config.nonblocking = true;
    CHECK(tutti_comm_create(&other, 0, 2, TUTTI_HOST, &config, &unmet) == TUTTI_IN_PROGRESS);
    CHECK(atexit(refuse_second_exit) == 0 && on_exit(end_child, NULL) == 0);
    CHECK(pthread_create(&thread, NULL, make_last_call, NULL) == 0);
    pthread_exit(NULL);
}

static void the_last_thread_ends(struct rank *rank) {
    const enum ending ending = leftovers.ending = *(const enum ending *)rank->data;
    const tutti_config config = rank_config();
    const tutti_id id = rank_new_id(rank);
    const pid_t child = fork_child();
    int status;
    if (child == 0)
        end_main_thread(&id);
    CHECK_OK(tutti_comm_create(&id, 0, 2, TUTTI_HOST, &config, &rank->comm));
    check_sum(rank->comm, 1);
    /* Meanwhile the child finds that it cannot end yet. */
    if (ending >= HAS_QUEUED_WORK)
        clock_sleep_ms(600);
    if (ending == IS_TERMINATED)
        kill(child, SIGTERM);
    else if (ending != EXITS)
        check_sum(rank->comm, 2);
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_THAT(status == (ending == IS_TERMINATED ? SIGTERM : 0), "the status is 0x%x", status);
    CHECK_STATUS(tutti_recv(rank->comm, &(char){0}, 1, TUTTI_U8, 1, NULL), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("%s", ending == HAS_A_HANDLER ? "destroyed its communicator"
                                                   : "exited without tutti_comm_destroy");
}

static const enum ending endings[] = {EXITS, HAS_A_HANDLER, HAS_QUEUED_WORK, IS_TERMINATED};

#define LAST_THREAD(name, ending)                                                                  \
    {                                                                                              \
        "exit: the last thread ends" name, the_last_thread_ends, 1, BASE_FLAGS | LIGHT, QUIET,     \
            .data = &endings[ending]                                                               \
    }

const struct test stdio_and_exit_tests[] = {
    {"stdio: closed standard streams", closed_streams, 4, .flags = BASE_FLAGS | LIGHT},
    {"stdio: closed standard streams and the driver", closed_before_the_driver, 1,
     .flags = SIM_ONLY | NO_COMM | OWN_PROCESSES},
    {"stdio: a full pipe", a_full_pipe, 2, BASE_FLAGS, .settings = "TUTTI_LOG=warn"},
    {"stdio: a pipe without a reader", a_pipe_without_a_reader, 2, BASE_FLAGS,
     .settings = "TUTTI_LOG=warn"},
    LAST_THREAD("", EXITS),
    LAST_THREAD(", and a handler makes calls", HAS_A_HANDLER),
    LAST_THREAD(" before a stream's work", HAS_QUEUED_WORK),
    LAST_THREAD(", and SIGTERM follows", IS_TERMINATED),
    {0},
};
