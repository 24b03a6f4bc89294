/* Meetings of ranks, and the communicators that they make. */
#include "support/rank.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "support/gpu.h"
#include "support/random.h"
#include "support/trial.h"

struct meeting {
    pthread_barrier_t barrier;
    unsigned char slots[TUTTI_MAX_NODE_RANKS][4096];
};

/* A side meeting follows each meeting. */
#define MEETING_BYTES (2 * sizeof(struct meeting))

static _Thread_local tutti_comm *joined[4];

struct meeting *meeting_create(void) {
    struct meeting *meeting =
        mmap(NULL, MEETING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(meeting != MAP_FAILED);
    return meeting;
}

void meeting_open(struct meeting *meeting, int size) {
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_barrier_init(&meeting->barrier, &shared, (unsigned)size) == 0);
    pthread_barrierattr_destroy(&shared);
}

void meeting_destroy(struct meeting *meeting) {
    if (meeting)
        munmap(meeting, MEETING_BYTES);
}

void rank_barrier(const struct rank *rank) {
    pthread_barrier_wait(&rank->meeting->barrier);
}

void rank_allgather(const struct rank *rank, const void *mine, void *all, size_t bytes) {
    CHECK(bytes <= sizeof *rank->meeting->slots);
    memcpy(rank->meeting->slots[rank->index], mine, bytes);
    rank_barrier(rank);
    for (int i = 0; i < rank->size; i++)
        memcpy((char *)all + i * bytes, rank->meeting->slots[i], bytes);
    rank_barrier(rank);
}

bool rank_all_agree(const struct rank *rank, uint64_t value) {
    uint64_t all[TUTTI_MAX_NODE_RANKS];
    rank_allgather(rank, &value, all, sizeof value);
    for (int i = 0; i < rank->size; i++)
        if (all[i] != value)
            return false;
    return true;
}

bool rank_any(const struct rank *rank, bool condition) {
    return !rank_all_agree(rank, condition) || condition;
}

tutti_id rank_new_id(const struct rank *rank) {
    tutti_id mine, all[TUTTI_MAX_NODE_RANKS];
    CHECK_OK(tutti_id_create(&mine));
    rank_allgather(rank, &mine, all, sizeof mine);
    return all[rank->size - 1];
}

struct meeting *rank_side_meeting(const struct rank *rank, int size) {
    if (rank->index == 0)
        meeting_open(rank->meeting + 1, size);
    rank_barrier(rank);
    return rank->meeting + 1;
}

/* It never gives up, since the trial has a deadline. */
static tutti_status bootstrap_allgather(void *rank, const void *mine, void *all, size_t bytes,
                                        int64_t timeout_ms) {
    rank_allgather(rank, mine, all, bytes);
    return TUTTI_OK;
}

tutti_bootstrap rank_bootstrap(struct rank *rank) {
    return (tutti_bootstrap){sizeof(tutti_bootstrap), rank->index, rank->size, rank,
                             bootstrap_allgather};
}

tutti_config rank_config(void) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout_ms = options.timeout_s * 1000;
    return config;
}

static void replace_joined(const tutti_comm *old, tutti_comm *new) {
    for (size_t i = 0; i < LENGTH(joined); i++) {
        if (joined[i] == old) {
            joined[i] = new;
            return;
        }
    }
}

tutti_status rank_try_join(struct rank *rank, const tutti_config *config) {
    const tutti_id id = rank_new_id(rank);
    const tutti_status status =
        tutti_comm_create(&id, rank->index, rank->size, rank->device, config, &rank->comm);
    CHECK((status == TUTTI_OK) == (rank->comm != NULL));
    replace_joined(NULL, rank->comm);
    return status;
}

void rank_join(struct rank *rank) {
    const tutti_config config = rank_config();
    CHECK_OK(rank_try_join(rank, &config));
}

void rank_leave(struct rank *rank) {
    replace_joined(rank->comm, NULL);
    tutti_comm_destroy(rank->comm);
    rank->comm = NULL;
}

struct rank rank_twin_create(struct rank *rank) {
    struct rank twin = *rank;
    twin.shared_random = random_next(&rank->shared_random);
    twin.own_random = random_next(&rank->own_random);
    twin.stream = rank->device == TUTTI_HOST ? NULL : gpu_stream_create();
    rank_join(&twin);
    return twin;
}

void rank_twin_destroy(struct rank *twin) {
    rank_leave(twin);
    if (twin->device != TUTTI_HOST)
        gpu_stream_destroy(twin->stream);
}

void rank_abandon_comms(void) {
    for (size_t i = 0; i < LENGTH(joined); i++)
        tutti_comm_abort(joined[i]);
    for (size_t i = 0; i < LENGTH(joined); i++)
        tutti_comm_destroy(joined[i]);
}
