/* A forked child is none of its parent's ranks, and may have its own. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tutti/transport.h>

#include "process/suite.h"

#define REFUSED(call)                                                                              \
    do {                                                                                           \
        CHECK_STATUS(call, TUTTI_ERR_USAGE);                                                       \
        CHECK_ERROR_SAYS("belongs to the process that forked this one");                           \
    } while (0)

static void check_own_communicator(void) {
    tutti_comm *comm;
    tutti_buffer *buffer;
    int value = 3;
    CHECK_OK(tutti_comm_create_local((int[]){TUTTI_HOST, TUTTI_HOST}, 2, NULL, &comm));
    CHECK_OK(tutti_buffer_create(comm, 1, TUTTI_I32, &buffer));
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(tutti_buffer_upload(buffer, rank, &value, 1));
    CHECK_OK(tutti_buffer_allreduce(comm, buffer, buffer, TUTTI_SUM, NULL));
    CHECK_OK(tutti_buffer_download(buffer, 1, &value, 1));
    CHECK(value == 6);
    tutti_buffer_destroy(buffer);
    tutti_comm_destroy(comm);
}

static void use_inherited(const struct rank *rank, tutti_buffer *buffer) {
    tutti_comm *comm = rank->comm, *made;
    tutti_buffer *other;
    int value = -1;
    CHECK(tutti_comm_rank(comm) == rank->index && tutti_comm_size(comm) == rank->size);
    REFUSED(tutti_allreduce(comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, NULL));
    REFUSED(tutti_send(comm, &value, 1, TUTTI_I32, 0, NULL));
    REFUSED(tutti_comm_split(comm, 0, 0, NULL, &made));
    REFUSED(tutti_comm_shrink(comm, NULL, 0, NULL, &made));
    REFUSED(tutti_comm_wait(comm));
    REFUSED(tutti_comm_status(comm));
    REFUSED(tutti_buffer_create(comm, 1, TUTTI_I32, &other));
    REFUSED(tutti_buffer_allreduce(comm, buffer, buffer, TUTTI_SUM, NULL));
    REFUSED(tutti_buffer_upload(buffer, rank->index, &value, 1));
    REFUSED(tutti_buffer_view(buffer, 0, 1, &other));
    tutti_comm_abort(comm);
    tutti_buffer_destroy(buffer);
    tutti_comm_destroy(comm);
}

static void inherited_handles(struct rank *rank) {
    tutti_buffer *buffer;
    char shown[4096];
    int value = 7;
    rank_join(rank);
    CHECK_OK(tutti_buffer_create(rank->comm, 1, TUTTI_I32, &buffer));
    CHECK_OK(tutti_buffer_upload(buffer, rank->index, &value, 1));
    const pid_t child = fork_child();
    if (child == 0) {
        use_inherited(rank, buffer);
        check_own_communicator();
        exit(EXIT_SUCCESS);
    }
    await_child(child);
    check_sum(rank->comm, 1);
    CHECK_OK(tutti_buffer_download(buffer, rank->index, &value, 1));
    CHECK(value == 7);
    CHECK_OK(tutti_process_describe(getpid(), shown, sizeof shown, NULL));
    CHECK_THAT(strstr(shown, "total allreduce: 1 call"), "the status is:\n%s", shown);
    struct rank part = rank_split(rank, 0, rank->index);
    check_sum(part.comm, 2);
    rank_leave(&part);
    tutti_buffer_destroy(buffer);
}

static void an_open_group(struct rank *rank) {
    int value = 1;
    rank_join(rank);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allreduce(rank->comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, NULL));
    const pid_t child = fork_child();
    if (child == 0) {
        REFUSED(tutti_group_end());
        check_own_communicator();
        _exit(EXIT_SUCCESS);
    }
    await_child(child);
    CHECK_OK(tutti_group_end());
    CHECK(value == rank->size);
    check_sum(rank->comm, 1);
}

static void await_post(void *semaphore) {
    sem_wait(semaphore);
}

/* The child has no thread that would ever finish the stream's work, or the split. */
static void work_under_way(struct rank *rank) {
    tutti_config config = rank_config();
    tutti_device *host;
    tutti_stream stream;
    tutti_event *event;
    tutti_comm *part = NULL;
    sem_t go;
    config.nonblocking = true;
    rank_join(rank);
    CHECK(sem_init(&go, 0, 0) == 0);
    CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
    CHECK_OK(tutti_stream_create(host, &stream));
    CHECK_OK(tutti_event_create(host, &event));
    CHECK_OK(tutti_stream_call(host, stream, await_post, &go));
    CHECK_OK(tutti_barrier(rank->comm, stream));
    CHECK_OK(tutti_event_record(event, stream));
    if (rank->index == 0) {
        CHECK(tutti_comm_split(rank->comm, 0, 0, &config, &part) == TUTTI_IN_PROGRESS);
        const pid_t child = fork_child();
        if (child == 0) {
            REFUSED(tutti_comm_wait(part));
            REFUSED(tutti_stream_synchronize(host, stream));
            REFUSED(tutti_stream_destroy(host, stream));
            REFUSED(tutti_event_synchronize(event));
            CHECK_OK(tutti_device_synchronize(host));
            tutti_comm_destroy(part);
            tutti_comm_destroy(rank->comm);
            _exit(EXIT_SUCCESS);
        }
        await_child(child);
    }
    rank_barrier(rank);
    sem_post(&go);
    if (rank->index > 0)
        CHECK(tutti_comm_split(rank->comm, 0, 0, &config, &part) == TUTTI_IN_PROGRESS);
    CHECK_OK(tutti_comm_wait(part));
    CHECK_OK(tutti_comm_wait(rank->comm));
    check_sum(part, 1);
    tutti_comm_destroy(part);
    CHECK_OK(tutti_event_destroy(event));
    CHECK_OK(tutti_stream_destroy(host, stream));
    tutti_device_close(host);
}

/* The numbers of the parent's links are the child's to use again. */
static void a_grandchild(struct rank *rank) {
    enum { FILES = 64 };
    rank_join(rank);
    const pid_t child = fork_child();
    if (child == 0) {
        const int file = open("/dev/zero", O_RDONLY | O_CLOEXEC);
        for (int number = STDERR_FILENO + 1; number < FILES; number++)
            dup2(file, number);
        const pid_t grandchild = fork_child();
        for (int number = STDERR_FILENO + 1; grandchild == 0 && number < FILES; number++)
            if (read(number, &(char){0}, 1) != 1)
                _exit(EXIT_FAILURE);
        if (grandchild > 0)
            await_child(grandchild);
        _exit(EXIT_SUCCESS);
    }
    await_child(child);
}

/* It words its refusal under a lock, and allocates nothing, which would make it wait for the fork.
 */
static void use_a_lock(void) {
    CHECK_STATUS(tutti_transport_register(&(tutti_transport){0}), TUTTI_ERR_ARGUMENT);
}

static void *keep_using_it(void *is_over) {
    while (!*(atomic_bool *)is_over)
        use_a_lock();
    return NULL;
}

static void beside_a_busy_thread(struct rank *rank) {
    enum { FORKS = 50 };
    atomic_bool is_over = false;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, keep_using_it, &is_over) == 0);
    for (int i = 0; i < FORKS; i++) {
        const pid_t child = fork_child();
        if (child == 0) {
            use_a_lock();
            _exit(EXIT_SUCCESS);
        }
        await_child(child);
    }
    is_over = true;
    pthread_join(thread, NULL);
}

static int count_sockets(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < FD_SETSIZE; descriptor++)
        count += isfdtype(descriptor, S_IFSOCK) == 1;
    return count;
}

/* A child that kept them would hide its parent's death. The other rank never comes. */
static void during_a_creation(struct rank *rank) {
    tutti_config config = rank_config();
    const tutti_id id = rank_new_id(rank);
    const int before = count_sockets();
    tutti_comm *comm;
    config.nonblocking = true;
    CHECK(tutti_comm_create(&id, 0, 2, TUTTI_HOST, &config, &comm) == TUTTI_IN_PROGRESS);
    /* The context has three, and the fourth is the listener. */
    for (int tries = 0; count_sockets() < before + 4 && tries < 1000; tries++)
        clock_sleep_ms(10);
    clock_sleep_ms(100);
    const pid_t child = fork_child();
    if (child == 0)
        _exit(count_sockets() != before);
    await_child(child);
    CHECK(count_sockets() > before);
    tutti_comm_destroy(comm);
}

const struct test fork_tests[] = {
    {"forks: inherited handles are refused", inherited_handles, 4, .flags = BASE_FLAGS | LIGHT},
    {"forks: an open group is the parent's", an_open_group, 2, .flags = BASE_FLAGS},
    {"forks: a child waits for no work of its parent", work_under_way, 2, .flags = BASE_FLAGS},
    {"forks: a grandchild keeps the child's files", a_grandchild, 4, .flags = BASE_FLAGS | LIGHT},
    {"forks: a child keeps no socket of a creation", during_a_creation, 1, .flags = BASE_FLAGS},
    {"forks: no lock is left held", beside_a_busy_thread, 1, .flags = BASE_FLAGS},
    {0},
};
