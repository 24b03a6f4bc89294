/* Ranks on several nodes find each other, or all fail with the reason. All have one host name.
   Run it inside a cluster of 12 nodes. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/cluster.h"
#include "support/fatal.h"
#include "support/footprint.h"
#include "support/test.h"
#include "support/test_clock.h"

/* Collective: an id that was made by that rank, on its node. */
static tutti_id id_from(const struct rank *rank, int maker) {
    tutti_id mine, all[TUTTI_MAX_NODE_RANKS];
    CHECK_OK(tutti_id_create(&mine));
    rank_allgather(rank, &mine, all, sizeof mine);
    return all[maker];
}

/* Gives how many ranks the line lists, and marks them with its node. */
static int read_node_line(const char *line, int node, int *node_of) {
    int count = 0;
    char *next = strstr(line, ", rank");
    CHECK(next);
    for (next = strchr(next + 2, ' '); *next != '\n'; next += *next == ',') {
        const long first = strtol(next, &next, 10);
        const long last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        for (long rank = first; rank <= last; rank++, count++)
            node_of[rank] = node;
    }
    return count;
}

/* Checks the communicator's account of its nodes, and that its calls work. */
static void check_nodes(struct rank *rank, const char *nodes) {
    char text[16384], start[32];
    int node_of[TUTTI_MAX_NODE_RANKS] = {0}, listed = 0;
    rank_adopt(rank);
    CHECK(tutti_comm_describe(rank->comm, text, sizeof text) < sizeof text);
    for (int node = 0; snprintf(start, sizeof start, "\nnode %d: ", node), strstr(text, start);
         node++)
        listed += read_node_line(strstr(text, start), node, node_of);
    CHECK(listed == 0 || listed == rank->size);
    for (int a = 0; a < rank->size; a++)
        for (int b = 0; b < a; b++)
            CHECK_THAT((node_of[a] == node_of[b]) == (nodes[a] == nodes[b]),
                       "ranks %d and %d are wrongly placed in:\n%.900s", a, b, text);
    batch_run(rank, &(struct call){ALLREDUCE, 1000, .type = TUTTI_I32}, 1);
}

static tutti_status create(struct rank *rank, const tutti_id *id, const tutti_config *config) {
    return tutti_comm_create(id, rank->index, rank->size, rank->device, config, &rank->comm);
}

static tutti_status create_by_callback(struct rank *rank) {
    const tutti_bootstrap bootstrap = rank_bootstrap(rank);
    const tutti_config config = rank_config();
    return tutti_comm_create_bootstrap(&bootstrap, rank->device, &config, &rank->comm);
}

static tutti_config short_timeout(void) {
    tutti_config config = rank_config();
    config.timeout_ms = 1000;
    return config;
}

/* Of the whole node. */
static int listening_ports(void) {
    static const char *const tables[] = {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"};
    int count = 0;
    for (size_t i = 0; i < LENGTH(tables); i++) {
        FILE *file = fopen(tables[i], "r");
        CHECK(file || i > 0);
        for (char line[256]; file && fgets(line, sizeof line, file);)
            count += strstr(line, ":0000 0A ") != NULL;
        if (file)
            fclose(file);
    }
    return count;
}

/* The order of arrival turns too, and with it which rank of each node listens. */
static void each_rank_makes_the_id(struct rank *rank) {
    const tutti_config config = rank_config();
    for (int maker = 0; maker < rank->size; maker++) {
        const tutti_id id = id_from(rank, maker);
        clock_sleep_ms((rank->index + maker) % rank->size);
        CHECK_STATUS(tutti_id_create(NULL), TUTTI_ERR_ARGUMENT);
        CHECK_OK(create(rank, &id, &config));
        CHECK_ERROR_SAYS("id is NULL"); /* and nothing of the addresses that failed */
        check_nodes(rank, rank->nodes);
        int on_this_node = 0;
        for (int other = 0; other < rank->size; other++)
            on_this_node += rank->nodes[other] == rank->nodes[rank->index];
        /* Each process keeps one port for links, and that of the rendezvous has closed. */
        CHECK(listening_ports() == on_this_node);
        rank_barrier(rank);
        rank_leave(rank);
    }
    rank_barrier(rank);
    CHECK(listening_ports() == 0);
}

static void by_callback(struct rank *rank) {
    CHECK_OK(create_by_callback(rank));
    check_nodes(rank, rank->nodes);
}

/* The children span nodes, and then fall on one each. */
static void splits(struct rank *rank) {
    const char *nodes = rank->nodes;
    rank_join(rank);
    for (int by_node = 0; by_node < 2; by_node++) {
        struct rank child =
            rank_split(rank, by_node ? nodes[rank->index] : rank->index > 0, -rank->index);
        char childs_nodes[TUTTI_MAX_NODE_RANKS];
        rank_allgather(&child, &nodes[rank->index], childs_nodes, 1);
        check_nodes(&child, childs_nodes);
        rank_leave(&child);
    }
}

static void any_gpu(struct rank *rank) {
    const tutti_config config = rank_config();
    const tutti_id id = id_from(rank, 0);
    CHECK_OK(tutti_comm_create(&id, rank->index, rank->size, TUTTI_ANY_GPU, &config, &rank->comm));
    CHECK(tutti_comm_device(rank->comm) == rank->index / 2);
}

static void host_memory_without_mpi(struct rank *rank) {
    const tutti_config config = rank_config();
    CHECK_STATUS(rank_try_join(rank, &config), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("tutti_comm_create_mpi");
}

static tutti_id id_of_a_launcher(struct rank *rank) {
    cluster_enter(11);
    const tutti_id id = id_from(rank, 0);
    cluster_enter_listed(rank->nodes, rank->index);
    return id;
}

static void launcher_elsewhere(struct rank *rank) {
    const tutti_id id = id_of_a_launcher(rank);
    const tutti_config config = rank_config();
    CHECK_OK(create(rank, &id, &config));
    check_nodes(rank, rank->nodes);
}

static void ids_node_runs_no_rank(struct rank *rank) {
    const tutti_id id = id_of_a_launcher(rank);
    const tutti_config config = short_timeout();
    CHECK_STATUS(create(rank, &id, &config), TUTTI_ERR_TIMEOUT);
    CHECK_ERROR_SAYS("rank %d did not arrive", !rank->index);
    CHECK_ERROR_SAYS("TUTTI_RENDEZVOUS_HOST");
    CHECK_ERROR_SAYS("10.77.0.12 (");
    CHECK_ERROR_SAYS("172.17.0.1 (");
}

/* Each rank has a hosts file of its own, which gains the name after the first look-up. On that node
   it is a loopback address. The nodes have no route to a name server. */
static void a_name_is_published_late(struct rank *rank) {
    char path[] = "/run/tmp/hosts-XXXXXX";
    const int hosts = mkstemp(path);
    const tutti_id id = id_of_a_launcher(rank);
    tutti_config config = rank_config();
    config.nonblocking = true;
    CHECK(hosts >= 0 && unshare(CLONE_NEWNS) == 0);
    CHECK(mount(path, "/etc/hosts", "none", MS_BIND, NULL) == 0);
    CHECK(create(rank, &id, &config) == TUTTI_IN_PROGRESS);
    clock_sleep_ms(700);
    CHECK(dprintf(hosts, "%s head\n", rank->index == 0 ? "127.0.1.1" : "10.77.0.1") > 0);
    close(hosts);
    CHECK_OK(tutti_comm_wait(rank->comm));
    check_nodes(rank, rank->nodes);
}

static void no_interface(struct rank *rank) {
    const tutti_config config = short_timeout();
    CHECK_STATUS(rank_try_join(rank, &config), TUTTI_ERR_TIMEOUT);
    CHECK_ERROR_SAYS("rank %d did not arrive", !rank->index);
    CHECK_ERROR_SAYS("TUTTI_SOCKET_IFNAME=^eth,docker");
}

/* Rank 0 waits long enough to turn to the network. */
static void late_on_one_node(struct rank *rank) {
    const bool may_listen = !getenv("TUTTI_SOCKET_IFNAME");
    const tutti_config config = rank_config();
    const tutti_id id = id_from(rank, 0);
    if (rank->index == 1) {
        do
            clock_sleep_ms(700);
        while (may_listen && listening_ports() == 0);
        CHECK(may_listen || listening_ports() == 0);
    }
    CHECK_OK(create(rank, &id, &config));
    check_nodes(rank, rank->nodes);
    CHECK(listening_ports() == 0);
}

static void allocations_are_compared(struct rank *rank) {
    tutti_buffer *buffer = NULL;
    const size_t count = rank->index == rank->size - 1 ? 77 : 100;
    CHECK_STATUS(tutti_buffer_create(rank->comm, count, TUTTI_F32, &buffer), TUTTI_ERR_LENGTH);
    CHECK_ERROR_SAYS("77");
    CHECK_ERROR_SAYS("rank %d ", rank->size - 1);
    CHECK(tutti_buffer_create(rank->comm, count == 77 ? SIZE_MAX : count, TUTTI_F32, &buffer) !=
          TUTTI_OK);
    CHECK_ERROR_SAYS("rank %d: ", rank->size - 1);
    CHECK_OK(tutti_buffer_create(rank->comm, 100, TUTTI_F32, &buffer));
    tutti_buffer_destroy(buffer);
}

static void votes(struct rank *rank) {
    rank_join(rank);
    allocations_are_compared(rank);
}

static void without_links(struct rank *rank) {
    tutti_comm *child = NULL;
    test_clock_skip_when_blocked(rank, 6000); /* the nodes try to connect for 10 s */
    by_callback(rank);
    test_clock_resume();
    allocations_are_compared(rank);
    CHECK_STATUS(tutti_comm_split(rank->comm, 0, 0, NULL, &child), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("TUTTI_SOCKET_IFNAME");
    check_nodes(rank, rank->nodes);
}

/* On a slow machine the nodes may miss each other too, so only the id's node can be sure. */
static void a_rank_is_missing(struct rank *rank) {
    const tutti_config config = short_timeout();
    const tutti_id id = id_from(rank, 0);
    if (rank->index == 3)
        return;
    CHECK(create(rank, &id, &config) != TUTTI_OK);
    if (rank->index == 0)
        CHECK_ERROR_SAYS("3 did not arrive");
}

static void false_claims(struct rank *rank) {
    const tutti_config config = rank_config();
    const bool lies = rank->index == 2;
    rank_join(rank);
    rank_leave(rank);
    tutti_id id = id_from(rank, 0);
    CHECK_STATUS(
        tutti_comm_create(&id, lies ? 1 : rank->index, 3, rank->device, &config, &rank->comm),
        TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("claim to be rank 1");
    id = id_from(rank, 0);
    CHECK_STATUS(
        tutti_comm_create(&id, rank->index, lies ? 4 : 3, rank->device, &config, &rank->comm),
        TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 2 expects 4 ranks");
}

static void one_rank_fails_all(struct rank *rank) {
    const bool is_odd = rank->index == rank->size - 1;
    tutti_config config = rank_config();
    config.deterministic = is_odd;
    CHECK_STATUS(rank_try_join(rank, &config), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("is 0 on rank 0 but 1 on rank %d", rank->size - 1);
    config = rank_config();
    config.transports = is_odd ? "pigeon" : NULL;
    CHECK_STATUS(rank_try_join(rank, &config), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("rank %d: ", rank->size - 1);
    CHECK_ERROR_SAYS("pigeon");
}

/* How many TCP connections this node has accepted. */
static long accepted_connections(void) {
    char line[512];
    long count = -1;
    FILE *file = fopen("/proc/thread-self/net/snmp", "re");
    CHECK(file);
    while (fgets(line, sizeof line, file)) {
        char *next = line + strlen("Tcp:");
        /* PassiveOpens is the sixth number. The line of headings before gives zeros. */
        for (int field = 0; field < 6 && strncmp(line, "Tcp:", 4) == 0; field++)
            count = strtol(next, &next, 10);
    }
    fclose(file);
    CHECK(count >= 0);
    return count;
}

/* A third rank never comes. An abort can reach the other node only once the two have connected. */
static void abort_during_creation(struct rank *rank) {
    const int aborter = *(const int *)rank->data;
    const long before = accepted_connections();
    const tutti_id id = id_from(rank, 0);
    tutti_config config = rank_config();
    config.nonblocking = true;
    CHECK(tutti_comm_create(&id, rank->index, 3, rank->device, &config, &rank->comm) ==
          TUTTI_IN_PROGRESS);
    while (rank->index == 0 && accepted_connections() == before)
        clock_sleep_ms(1);
    clock_sleep_ms(rank->index == 0 ? 300 : 0);
    rank_barrier(rank);
    if (rank->index == aborter)
        tutti_comm_abort(rank->comm);
    CHECK_STATUS(tutti_comm_wait(rank->comm), TUTTI_ERR_ABORTED);
}

/* Rank 2 has no descriptor with which to reach the others, so to them it is only late. They wait
   until it tries again, or leaves. */
static void a_shrink_without_descriptors(struct rank *rank) {
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    for (int leaves = 0; leaves < 2; leaves++) {
        tutti_comm *child = NULL;
        rank_join(rank);
        rank_barrier(rank);
        if (rank->index == 2) {
            CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){STDERR_FILENO + 1, usual.rlim_max}) ==
                  0);
            const tutti_status status = tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child);
            CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
            CHECK_STATUS(status, TUTTI_ERR_SYSTEM);
        }
        if (rank->index < 2 || !leaves) {
            const int64_t start = clock_ms();
            CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &child));
            CHECK(tutti_comm_size(child) == rank->size - leaves);
            CHECK(clock_ms() - start < rank_config().timeout_ms);
        }
        tutti_comm_destroy(child);
        rank_leave(rank);
    }
}

static void cycles(struct rank *rank) {
    enum { WARM_UP = 5, CYCLES = 30 };
    struct footprint before = {0};
    for (int i = 0; i < WARM_UP + CYCLES; i++) {
        tutti_comm *child = NULL;
        if (i == WARM_UP)
            before = footprint_now();
        rank_join(rank);
        CHECK_OK(tutti_comm_split(rank->comm, 0, -rank->index, NULL, &child));
        rank_leave(rank);
        CHECK_OK(tutti_comm_status(child));
        tutti_comm_destroy(child);
    }
    /* The allocator's caches are still filling, so the heap gets the allowance of a longer run. */
    footprint_check_flat(before, 1000);
}

enum { HOST = NO_COMM | HOST_ONLY };

static size_t scratch_bytes(const tutti_comm *comm) {
    size_t on_gpu = 0, on_host = 0;
    CHECK_OK(tutti_comm_memory(comm, &on_gpu, &on_host));
    return tutti_comm_device(comm) == TUTTI_HOST ? on_host : on_gpu;
}

/* The parent has the routes of both children, less the pipes of the first. */
static void only_what_the_routes_use(struct rank *rank) {
    char text[8192];
    struct rank node = rank_split(rank, rank->index / 2, 0);
    struct rank rail = rank_split(rank, rank->index % 2, 0);
    tutti_comm_describe(rail.comm, text, sizeof text);
    CHECK(strstr(text, rank->device == TUTTI_HOST ? "shm: not needed" : "cuda_ipc: not needed"));
    CHECK(scratch_bytes(rank->comm) > scratch_bytes(rail.comm));
    CHECK(scratch_bytes(rank->comm) < scratch_bytes(rail.comm) + scratch_bytes(node.comm));
    batch_run_sample(&rail);
    rank_leave(&rail);
    rank_leave(&node);
}

static const struct test tests[] = {
    ON_NODES("an id, in blocks", each_rank_makes_the_id, "00011", .flags = NO_COMM | LIGHT),
    ON_NODES("an id, dealt in turn", each_rank_makes_the_id, "210210", .flags = HOST),
    ON_NODES("an id, on one interface", each_rank_makes_the_id, "01", .flags = HOST,
             .settings = "TUTTI_SOCKET_IFNAME=ib,eth"),
    ON_NODES("a callback", by_callback, "10201", .flags = NO_COMM | LIGHT),
    ON_NODES("a callback, on 12 nodes", by_callback, TWELVE_NODES, .flags = HOST),
    ON_NODES("splits", splits, "010122", .flags = NO_COMM | LIGHT),
    ON_NODES("splits, on 12 nodes", splits, TWELVE_NODES, .flags = HOST),
    ON_NODES("any GPU", any_gpu, "0101", .flags = NO_COMM | SIM_ONLY | LIGHT),
    ON_NODES("a launcher elsewhere, one node", launcher_elsewhere, "33", .flags = HOST),
    ON_NODES("a launcher elsewhere, and a rendezvous host", launcher_elsewhere, "0011",
             .flags = HOST, .settings = "TUTTI_RENDEZVOUS_HOST=10.77.0.2"),
    ON_NODES("a launcher elsewhere, and no rendezvous host", ids_node_runs_no_rank, "01",
             .flags = HOST),
    ON_NODES("a name is published late", a_name_is_published_late, "01",
             .flags = HOST | OWN_PROCESSES, .settings = "TUTTI_RENDEZVOUS_HOST=head"),
    ON_NODES("no interface", no_interface, "01", .flags = HOST,
             .settings = "TUTTI_SOCKET_IFNAME=^eth,docker"),
    ON_NODES("late on one node", late_on_one_node, "00", .flags = HOST),
    ON_NODES("late on one node, without a network", late_on_one_node, "00", .flags = HOST,
             .settings = "TUTTI_SOCKET_IFNAME=lo"),
    ON_NODES("votes", votes, "00112", .flags = NO_COMM | LIGHT),
    ON_NODES("votes, on 12 nodes", votes, TWELVE_NODES, .flags = HOST),
    ON_NODES("no address to link by", without_links, "0012", .flags = NO_COMM | LIGHT,
             .settings = "TUTTI_SOCKET_IFNAME=lo " QUIET),
    ON_NODES("no address that works", without_links, "0012", .flags = HOST,
             .settings = "TUTTI_SOCKET_IFNAME=docker0 " QUIET),
    ON_NODES("a rank is missing", a_rank_is_missing, "0011", .flags = HOST),
    ON_NODES("false claims", false_claims, "012", .flags = HOST),
    ON_NODES("one rank fails all", one_rank_fails_all, TWELVE_NODES "b", .flags = HOST,
             .settings = QUIET),
    ON_NODES("an abort during creation, on the id's node", abort_during_creation, "01",
             .flags = HOST | OWN_PROCESSES, .data = &(const int){0}),
    ON_NODES("an abort during creation, on another node", abort_during_creation, "01",
             .flags = HOST | OWN_PROCESSES, .data = &(const int){1}),
    ON_NODES("a node's only rank has no descriptor in a shrink", a_shrink_without_descriptors,
             "001", .flags = HOST, .settings = QUIET),
    ON_NODES("only what the routes use", only_what_the_routes_use, "0011", .flags = LIGHT),
    ON_NODES("cycles", cycles, "001", .flags = HOST),
    ON_NODES("host memory without MPI", host_memory_without_mpi, "001",
             .flags = HOST | OWN_PROCESSES, .settings = "TUTTI_PLUGINS= " QUIET),
    {0},
};

int main(int argc, char **argv) {
    return tests_main("nodes", (const struct test *const[]){tests, NULL}, argc, argv);
}
