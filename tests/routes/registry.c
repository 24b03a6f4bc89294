/* How a transport becomes available, and is chosen or refused. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "routes/spy.h"
#include "support/batch.h"

#define SOCKET PLUGIN_FOLDER "/socket.so"

static void check_described(const struct rank *rank, const char *line) {
    char text[8192];
    CHECK(tutti_comm_describe(rank->comm, text, sizeof text) < sizeof text);
    CHECK_THAT(strstr(text, line), "there is no \"%s\" in:\n%s", line, text);
}

static void check_refused(tutti_transport transport, tutti_status status, const char *words) {
    CHECK_STATUS(tutti_transport_register(&transport), status);
    CHECK_ERROR_SAYS("%s", words);
}

#define REFUSED(change, status, words)                                                             \
    do {                                                                                           \
        tutti_transport transport = spy_transport();                                               \
        transport.change;                                                                          \
        check_refused(transport, status, words);                                                   \
    } while (0)

static void bad_transports(struct rank *rank) {
    CHECK_STATUS(tutti_transport_register(NULL), TUTTI_ERR_ARGUMENT);
    REFUSED(size = 0, TUTTI_ERR_ARGUMENT, "TUTTI_TRANSPORT_INIT");
    REFUSED(version = 2, TUTTI_ERR_UNSUPPORTED, "built for version 2");
    REFUSED(flags = 1 << 20, TUTTI_ERR_UNSUPPORTED, "a flag or a field");
    REFUSED(name = NULL, TUTTI_ERR_ARGUMENT, "name");
    REFUSED(name = "a,b", TUTTI_ERR_ARGUMENT, "\"a,b\"");
    REFUSED(name = "a_name_of_thirty_two_characters_", TUTTI_ERR_ARGUMENT, "1 to 31");
    REFUSED(name = "SHM", TUTTI_ERR_ARGUMENT, "already");
    REFUSED(advance = NULL, TUTTI_ERR_ARGUMENT, "needs open, close and advance");
    REFUSED(flags = TUTTI_TRANSPORT_GPU, TUTTI_ERR_ARGUMENT, "needs open, close and submit");
    CHECK_STATUS(spy_join(rank, NULL, "spy"), TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("names \"spy\"");
}

/* As a transport that was built against a later header of the same version. */
static void a_longer_struct(struct rank *rank) {
    struct {
        tutti_transport known;
        const void *later;
    } longer = {spy_transport(), &spy};
    longer.known.size = sizeof longer;
    CHECK_STATUS(tutti_transport_register(&longer.known), TUTTI_ERR_UNSUPPORTED);
    longer.later = NULL;
    CHECK_OK(tutti_transport_register(&longer.known));
    CHECK_STATUS(tutti_transport_register(&longer.known), TUTTI_ERR_ARGUMENT);
}

static void registered(struct rank *rank) {
    char name[] = "spy";
    tutti_transport transport = spy_transport();
    transport.name = name;
    CHECK_OK(tutti_transport_register(&transport));
    memset(&transport, 0, sizeof transport);
    memset(name, 0, sizeof name);

    CHECK_OK(spy_join(rank, NULL, NULL));
    check_described(rank, "transport spy: not needed\n");
    CHECK(spy.opens == 0);
    rank_leave(rank);

    CHECK_OK(spy_join(rank, NULL, " Spy "));
    check_described(rank, "transport spy: open\n");
    check_described(rank, ": unavailable: TUTTI_TRANSPORTS (or config.transports) leaves it out\n");
    check_described(rank, "alltoall of any size: spy, pairwise\n");
    batch_run_sample(rank);
    rank_leave(rank);
    CHECK(spy.opens == 1 && spy.closes == 1 && spy.aborts == 0 && spy.releases == 0);
    CHECK(spy.starts > 0 && spy.finishes == spy.starts);
}

static void loaded(struct rank *rank) {
    static const char *const spellings[] = {SOCKET, " \"" SOCKET "\" ", ":" SOCKET ", " SOCKET ":"};
    for (size_t i = 0; i < LENGTH(spellings); i++) {
        CHECK(setenv("TUTTI_PLUGINS", spellings[i], 1) == 0);
        CHECK_OK(spy_join(rank, NULL, "socket"));
        batch_run_sample(rank);
        rank_leave(rank);
    }
}

static void bad_libraries(struct rank *rank) {
    static const struct {
        const char *path, *words;
        tutti_status status;
    } rows[] = {
        {PLUGIN_FOLDER "/absent.so", "No such file", TUTTI_ERR_ARGUMENT},
        {"libm.so.6", "does not define tutti_plugin", TUTTI_ERR_ARGUMENT},
        {PLUGIN_FOLDER "/future.so", "built for version 99", TUTTI_ERR_UNSUPPORTED},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        CHECK(rank->index != 1 || setenv("TUTTI_PLUGINS", rows[i].path, 1) == 0);
        CHECK_STATUS(spy_join(rank, NULL, NULL), rows[i].status);
        CHECK_ERROR_SAYS("rank 1: TUTTI_PLUGINS names ");
        CHECK_ERROR_SAYS("%s", rows[i].words);
    }
}

static void in_another_order(struct rank *rank) {
    const tutti_transport transport = spy_transport();
    CHECK_OK(tutti_transport_register(rank->index == 1 ? &transport : tutti_plugin()));
    CHECK_OK(tutti_transport_register(rank->index == 1 ? tutti_plugin() : &transport));
    CHECK_STATUS(spy_join(rank, NULL, "spy,socket"), TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("rank 1 has \"spy, socket\"");
}

/* The other ranks are in their allgather when this one returns from `open`. */
static void forced_and_broken(struct rank *rank) {
    static const tutti_status statuses[] = {TUTTI_ERR_UNSUPPORTED, TUTTI_ERR_SYSTEM};
    const tutti_transport transport = spy_transport();
    CHECK_OK(tutti_transport_register(&transport));
    CHECK_OK(tutti_transport_register(tutti_plugin()));
    for (size_t i = 0; i < LENGTH(statuses); i++) {
        spy.open_status = rank->index == 1 ? statuses[i] : TUTTI_OK;
        CHECK_STATUS(spy_join(rank, NULL, "spy,socket"), statuses[i]);
        CHECK_ERROR_SAYS("rank 1: the spy has no cable 7");
        CHECK(!rank->comm && spy.closes == spy.opens);
    }
    CHECK_STATUS(spy_join(rank, NULL, "mpi"), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("tutti_comm_create_mpi");
}

static void attached(struct rank *rank) {
    const tutti_transport transport = spy_transport();
    CHECK_OK(spy_join(rank, &transport, "spy"));
    check_described(rank, "transport mpi: unavailable");
    struct rank half = rank_split(rank, rank->index % 2, 0);
    rank_leave(rank);
    CHECK(spy.opens == 2 && spy.releases == 0);
    batch_run_sample(&half);
    rank_leave(&half);
    CHECK(spy.closes == 2 && spy.releases == 1);

    CHECK_STATUS(spy_join(rank, NULL, "spy"), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(spy_join(rank, &transport, "nothing"), TUTTI_ERR_ARGUMENT);
    CHECK(spy.releases == 2);
}

const struct test registry_tests[] = {
    {"bad transports are refused", bad_transports, 1, .flags = SPY_FLAGS | HOST_ONLY},
    {"a longer struct", a_longer_struct, 1, .flags = SPY_FLAGS | HOST_ONLY},
    {"a registered transport opens only when needed", registered, 3, .flags = SPY_FLAGS},
    {"TUTTI_PLUGINS as people type it", loaded, 2, .flags = SPY_FLAGS | HOST_ONLY},
    {"bad libraries on one rank", bad_libraries, 2, .flags = SPY_FLAGS | HOST_ONLY},
    {"plug-ins in another order", in_another_order, 2, .flags = SPY_FLAGS | HOST_ONLY},
    {"a forced transport that cannot open", forced_and_broken, 3, .flags = SPY_FLAGS},
    {"an attached transport serves splits", attached, 4, .flags = SPY_FLAGS | HOST_ONLY},
    {0},
};
