/* A cut link fails the communicator. A node that has stopped reads nothing, so its link fills up,
   and that is no cut and no death. TCP's timers are the kernel's, so these tests take real time. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "failures/suite.h"
#include "support/cluster.h"

/* The last rank is alone on its node. With this timeout, a link that is silent for 5 s is cut. */
enum { LAST = 3, TIMEOUT_MS = 10000 };

/* Rank 0 keeps rank 1 waiting for so long that their node tells the others. */
static void send_control_traffic(const struct rank *rank) {
    if (rank->index == 0) {
        clock_sleep_ms(350);
        CHECK_OK(tutti_send(rank->comm, &(char){0}, 1, TUTTI_U8, 1, NULL));
    }
    if (rank->index == 1)
        CHECK_OK(tutti_recv(rank->comm, &(char){0}, 1, TUTTI_U8, 0, NULL));
}

/* The first node then has bytes that nobody acknowledges, and the second has none. */
static void a_link_is_cut(struct rank *rank) {
    tutti_config config = rank_config();
    config.timeout_ms = TIMEOUT_MS;
    CHECK_OK(rank_try_join(rank, &config));
    rank_barrier(rank);
    if (rank->index == 2)
        cluster_set_link(false);
    rank_barrier(rank);
    send_control_traffic(rank);
    CHECK_STATUS(await_failure(rank), TUTTI_ERR_PEER_LOST);
    CHECK_ERROR_SAYS("lost its link to");
    rank_barrier(rank);
    if (rank->index == 2)
        cluster_set_link(true);
}

/* For the calling thread's node. Gives the earlier value. */
static void swap_setting(const char *path, char value[64]) {
    char earlier[64] = "";
    const int file = open(path, O_RDWR | O_CLOEXEC);
    CHECK(file >= 0 && read(file, earlier, sizeof earlier - 1) > 0);
    CHECK(pwrite(file, value, strlen(value), 0) > 0);
    close(file);
    memcpy(value, earlier, sizeof earlier);
}

/* The first use makes the buffers small, and the second puts them back. */
static void swap_buffers(const struct rank *rank) {
    static char sizes[2][64] = {"4096 4096 4096", "4096 4096 4096"};
    if (rank->index == 0 || rank->index == LAST) {
        swap_setting("/proc/sys/net/ipv4/tcp_rmem", sizes[0]);
        swap_setting("/proc/sys/net/ipv4/tcp_wmem", sizes[1]);
    }
    rank_barrier(rank);
}

static void stop_for(int ms) {
    const pid_t own = getpid(), child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        process_await_stop(own);
        clock_sleep_ms(ms);
        _exit(kill(own, SIGCONT));
    }
    raise(SIGSTOP);
    CHECK(waitpid(child, NULL, 0) == child);
}

/* The last rank returns once it runs again, and the others once the link is full. */
static void fill_link(struct rank *rank, int stop_ms) {
    tutti_config config = rank_config();
    config.timeout_ms = TIMEOUT_MS;
    swap_buffers(rank);
    CHECK_OK(rank_try_join(rank, &config));
    struct rank node = rank_subset(rank, rank->index == LAST, rank->index);
    const pid_t last = process_of(rank, LAST);
    if (rank->index == LAST) {
        stop_for(stop_ms);
        return;
    }
    process_await_stop(last);
    for (int round = 0; round < 3; round++)
        send_control_traffic(rank);
    rank_barrier(&node);
}

static void finish(struct rank *rank) {
    rank_barrier(rank);
    rank_leave(rank);
    swap_buffers(rank);
}

/* Rank 0 serves the link, and has half a frame to send when it leaves. */
static void stays_stopped(struct rank *rank) {
    int value = rank->index;
    fill_link(rank, 6500);
    if (rank->index == 0)
        rank_leave(rank);
    if (rank->index == LAST)
        CHECK_OK(tutti_send(rank->comm, &value, 1, TUTTI_I32, 1, NULL));
    if (rank->index == 1)
        CHECK_OK(tutti_recv(rank->comm, &value, 1, TUTTI_I32, LAST, NULL));
    CHECK(value == (rank->index == 1 ? LAST : rank->index));
    rank_barrier(rank);
    abort_from(rank, 2); /* the link still works */
    finish(rank);
}

static void the_node_leaves(struct rank *rank) {
    fill_link(rank, 2700);
    if (rank->index == LAST) {
        CHECK_STATUS(tutti_recv(rank->comm, &(char){0}, 1, TUTTI_U8, 1, NULL), TUTTI_ERR_PEER_LOST);
        CHECK_ERROR_SAYS("rank 1 destroyed its communicator");
    }
    rank_leave(rank);
    finish(rank);
}

static void passes_the_timeout(struct rank *rank) {
    fill_link(rank, 3500);
    if (rank->index == 0) {
        expire_waits(NULL);
        CHECK_STATUS(tutti_recv(rank->comm, &(char){0}, 1, TUTTI_U8, LAST, NULL),
                     TUTTI_ERR_TIMEOUT);
    }
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(LAST));
    finish(rank);
}

#define FULL(name, body) ON_HOST_NODES("a full link: " name, body, "aaab", NO_COMM | OWN_PROCESSES)

const struct test link_tests[] = {
    ON_HOST_NODES("a cut link", a_link_is_cut, "00a", NO_COMM),
    FULL("its reader stays stopped, and its writer leaves", stays_stopped),
    FULL("its writer's node leaves", the_node_leaves),
    FULL("its reader passes the timeout", passes_the_timeout),
    {0},
};
