/* One rank runs out of descriptors, memory or threads, at each step in turn of a split, a shrink or
   an allocation. The others must get its reason, and not wait for the timeout. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <tutti/transport.h>

#include "process/suite.h"

enum { RANKS = 4, MOST_FILES = 128 };

enum operation { SPLIT, SHRINK, ALLOCATION };
enum resource { DESCRIPTORS, MEMORY_OR_THREADS, IN_BACKGROUND };

struct shortage {
    enum operation operation;
    enum resource resource;
};

/* The link wraps these for the library. The call of this thread that brings the count to 0 fails.
 */
static _Thread_local int countdown;

static bool fails(void) {
    if (countdown <= 0 || --countdown > 0)
        return false;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails() ? (failure) : __real_##name arguments;                                      \
    }
WRAP(void *, malloc, NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, NULL, (size_t count, size_t bytes), (count, bytes))
WRAP(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t bytes), (old, count, bytes))
WRAP(void *, mmap64, MAP_FAILED,
     (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

static int fillers[MOST_FILES], filler_count;

static void leave_descriptors(int count) {
    while ((fillers[filler_count] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0)
        filler_count++;
    CHECK(count < filler_count);
    while (count-- > 0)
        close(fillers[--filler_count]);
}

/* Between nodes it stands in for a transport, and needs nothing that could run out. */
static bool transport_fails;

static tutti_status idle_open(void *context, const tutti_services *services, void **state) {
    return transport_fails ? services->error(TUTTI_ERR_SYSTEM, "the transport is short") : TUTTI_OK;
}

static void idle_close(void *state) {}

static tutti_status idle_advance(void *state, tutti_move *move) {
    return TUTTI_IN_PROGRESS;
}

static void prepare(struct rank *rank) {
    static const tutti_transport idle = {TUTTI_TRANSPORT_INIT, .name = "idle", .open = idle_open,
                                         .close = idle_close, .advance = idle_advance};
    CHECK(unsetenv("TUTTI_PLUGINS") == 0);
    CHECK_OK(tutti_transport_register(&idle));
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){MOST_FILES, MOST_FILES}) == 0);
}

static tutti_status operate(const struct rank *rank, tutti_comm **made, tutti_buffer **buffer) {
    const struct shortage *shortage = rank->data;
    tutti_config config = rank_config();
    config.nonblocking = shortage->resource == IN_BACKGROUND;
    if (shortage->operation == ALLOCATION)
        return tutti_buffer_create(rank->comm, 1, TUTTI_I32, buffer);
    /* The split reverses the ranks, whose numbers in the child must not show in the error. */
    tutti_status status = shortage->operation == SPLIT
                              ? tutti_comm_split(rank->comm, 0, -rank->index, &config, made)
                              : tutti_comm_shrink(rank->comm, NULL, 0, &config, made);
    return status == TUTTI_IN_PROGRESS ? tutti_comm_wait(*made) : status;
}

static void check_reason(tutti_status status, int victim, int step) {
    const char *reason = tutti_last_error();
    char start[32];
    snprintf(start, sizeof start, "rank %d: ", victim);
    CHECK_THAT((status == TUTTI_ERR_SYSTEM || status == TUTTI_ERR_NO_MEMORY) &&
                   strncmp(reason, start, strlen(start)) == 0 && strstr(reason, "could not "),
               "step %d of rank %d gave %s", step, victim, tutti_status_name(status));
}

/* False once the victim has had all that it needs. */
static bool run_short(struct rank *rank, int victim, int step) {
    const struct shortage *shortage = rank->data;
    tutti_comm *made = NULL;
    tutti_buffer *buffer = NULL;
    rank_join(rank);
    rank_barrier(rank);
    if (rank->index == victim && shortage->resource == DESCRIPTORS)
        leave_descriptors(step);
    else if (rank->index == victim)
        countdown = step + 1;
    tutti_status status = operate(rank, &made, &buffer);
    const bool has_steps_left =
        rank->index == victim && shortage->resource != DESCRIPTORS && countdown == 0;
    countdown = 0;
    while (filler_count > 0)
        close(fillers[--filler_count]);
    if (status != TUTTI_OK)
        check_reason(status, victim, step);
    const bool has_failed = rank_any(rank, status != TUTTI_OK);
    /* After an allocation's last vote, only the communicator's failure can tell the others. */
    CHECK_THAT(!has_failed || status != TUTTI_OK || shortage->operation == ALLOCATION,
               "step %d of rank %d did not fail all", step, victim);
    if (rank_any(rank,
                 (has_failed && status == TUTTI_OK) || tutti_comm_status(rank->comm) != TUTTI_OK))
        expect_failure(rank, TUTTI_ERR_SYSTEM, RANK(victim));
    const bool goes_on = rank_any(rank, has_failed || has_steps_left);
    tutti_buffer_destroy(buffer);
    tutti_comm_destroy(made);
    rank_leave(rank);
    return goes_on;
}

/* The first rank serves the others, and the last serves nobody. */
static void each_step_fails(struct rank *rank) {
    for (int victim = 0; victim < RANKS; victim += options.long_run ? 1 : RANKS - 1) {
        int step = 0;
        while (run_short(rank, victim, step))
            step++;
        CHECK(step > 0);
    }
}

/* That may be a death, so it is tried again, and all nodes must give up in the same round. */
static void a_transport_fails_a_shrink(struct rank *rank) {
    tutti_comm *made;
    rank_join(rank);
    transport_fails = rank->index == 2;
    if (rank->index > 0) {
        CHECK_STATUS(tutti_comm_shrink(rank->comm, (int[]){0}, 1, NULL, &made), TUTTI_ERR_BACKEND);
        CHECK_ERROR_SAYS("rank 2: the transport is short");
    }
    rank_barrier(rank);
}

#define SHORTAGE(name, operation, resource)                                                        \
    {                                                                                              \
        "shortages: " name, each_step_fails, RANKS, BASE_FLAGS | LIGHT, QUIET,                     \
            &(const struct shortage){operation, resource}, .prepare = prepare                      \
    }

const struct test shortage_tests[] = {
    SHORTAGE("descriptors in a split", SPLIT, DESCRIPTORS),
    SHORTAGE("memory or threads in a split", SPLIT, MEMORY_OR_THREADS),
    SHORTAGE("starting a split in the background", SPLIT, IN_BACKGROUND),
    SHORTAGE("descriptors in a shrink", SHRINK, DESCRIPTORS),
    SHORTAGE("memory or threads in a shrink", SHRINK, MEMORY_OR_THREADS),
    SHORTAGE("starting a shrink in the background", SHRINK, IN_BACKGROUND),
    SHORTAGE("descriptors in an allocation", ALLOCATION, DESCRIPTORS),
    SHORTAGE("memory in an allocation", ALLOCATION, MEMORY_OR_THREADS),
    {"shortages: a transport fails a shrink", a_transport_fails_a_shrink, RANKS, BASE_FLAGS | LIGHT,
     QUIET " TUTTI_TRANSPORTS=idle", .prepare = prepare},
    {0},
};
