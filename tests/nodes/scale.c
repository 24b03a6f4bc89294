/* Measures what a rank holds and does for a host communicator on 1, 2, 10 and 16 nodes of 8 ranks,
   prints the largest figures of any rank, and checks how they grow. Run it inside a cluster of 16
   nodes.

   The transport between nodes here holds nothing, so the figures are those of Tutti alone. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tutti/transport.h>

#include "nodes/forks.h"
#include "support/footprint.h"
#include "support/test.h"

enum { NODE_RANKS = 8, MOST_NODES = 16, MAX_LINKS = 9, MOST_BYTES_PER_RANK = 256 };

enum figure { RESERVED, HEAP, HELD, PEAK, THREADS, LINK_SENDS, FIGURES };
static const char *const headings[] = {"comm_memory", "heap",    "descriptors",
                                       "at the peak", "threads", "TCP frames"};

static struct shared {
    pthread_barrier_t barrier;
    long figures[NODE_RANKS * MOST_NODES][FIGURES];
} * shared;

static atomic_long link_sends, peak;

/* This takes the place of the C library's. Tutti sends all of its frames with it. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    int family = 0;
    const long open = count_entries("/proc/self/fd");
    getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    link_sends += family != AF_UNIX;
    if (open > peak)
        peak = open;
    return syscall(SYS_sendmsg, socket, message, flags);
}

/* The status page, and the sockets that reach the node's other processes. */
enum { FOR_ONE_NODE = 5 };

static void measure(int rank, int size, const tutti_id *id) {
    long *figures = shared->figures[rank];
    tutti_comm *comm = NULL;
    size_t reserved = 0;
    cluster_enter(rank / NODE_RANKS);
    pthread_barrier_wait(&shared->barrier);
    const struct footprint before = footprint_now();
    CHECK_OK(tutti_comm_create(id, rank, size, TUTTI_HOST, NULL, &comm));
    pthread_barrier_wait(&shared->barrier);
    CHECK_OK(tutti_comm_memory(comm, NULL, &reserved));
    const struct footprint after = footprint_now();
    figures[RESERVED] = (long)reserved;
    figures[HEAP] = after.heap_bytes - before.heap_bytes;
    figures[HELD] = after.descriptors - before.descriptors;
    figures[PEAK] = peak - before.descriptors;
    figures[THREADS] = after.threads - before.threads;
    figures[LINK_SENDS] = link_sends;
    pthread_barrier_wait(&shared->barrier);
    tutti_comm_destroy(comm);
}

static void run_job(int nodes, long largest[FIGURES]) {
    const int size = nodes * NODE_RANKS;
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_barrier_init(&shared->barrier, &between_processes, (unsigned)size) == 0);
    forks_run(size, measure);
    printf("%5d %5d", nodes, size);
    for (int figure = 0; figure < FIGURES; figure++) {
        for (int rank = 0; rank < size; rank++)
            if (shared->figures[rank][figure] > largest[figure])
                largest[figure] = shared->figures[rank][figure];
        printf(" %11ld", largest[figure]);
    }
    printf("\n");
}

static tutti_status open_idle(void *context, const tutti_services *services, void **state) {
    *state = shared;
    return TUTTI_OK;
}

static void close_idle(void *state) {}

static tutti_status refuse_move(void *state, tutti_move *move) {
    return TUTTI_ERR_BACKEND;
}

static const tutti_transport idle = {TUTTI_TRANSPORT_INIT, .name = "idle", .open = open_idle,
                                     .close = close_idle, .advance = refuse_move};

int main(void) {
    static const int nodes[] = {1, 2, 10, MOST_NODES};
    long largest[LENGTH(nodes)][FIGURES] = {0};
    CHECK_THAT(cluster_ranks() >= MOST_NODES, "run this inside tests/nodes/cluster, with 16 nodes");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    CHECK_OK(tutti_transport_register(&idle));
    printf("nodes ranks");
    for (int figure = 0; figure < FIGURES; figure++)
        printf(" %11s", headings[figure]);
    printf("\n");
    for (size_t i = 0; i < LENGTH(nodes); i++)
        run_job(nodes[i], largest[i]);

    /* From 10 nodes on, the root has all the children that it will ever have. */
    const long *one = largest[0], *two = largest[1], *ten = largest[2], *most = largest[3];
    const long added_ranks = (long)(MOST_NODES - 2) * NODE_RANKS;
    CHECK(one[HELD] == FOR_ONE_NODE && two[LINK_SENDS] > 0);
    /* A port, and two sockets for each of two links to a node. */
    const long max_held = FOR_ONE_NODE + 1 + 4 * MAX_LINKS;
    CHECK(ten[HELD] <= max_held && most[HELD] <= max_held && most[THREADS] == 1);
    CHECK(most[RESERVED] - two[RESERVED] <= added_ranks * MOST_BYTES_PER_RANK);
    CHECK(most[HEAP] - two[HEAP] <= added_ranks * MOST_BYTES_PER_RANK + (64 << 10));
    return EXIT_SUCCESS;
}
