/* Barriers and allgathers that bypass the library, and the ranks' communicators. */
#include "support/rank.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/cluster.h"
#include "support/gpu.h"
#include "support/random.h"
#include "support/test.h"

struct sync_area {
    pthread_barrier_t barrier, helper_barrier;
    int index; /* in the mapping, whose first sync_area counts those in use */
    atomic_int used;
    unsigned char slots[TUTTI_MAX_NODE_RANKS][4096];
};

/* The sync areas of subsets follow each first one. */
enum { MOST_AREAS = 128 };
#define MAPPING_BYTES (MOST_AREAS * sizeof(struct sync_area))

static _Thread_local tutti_comm *joined[8];

static struct sync_area *map_areas(int flags, int file) {
    struct sync_area *sync_area = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(sync_area != MAP_FAILED);
    return sync_area;
}

struct sync_area *sync_area_create(void) {
    return map_areas(MAP_SHARED | MAP_ANONYMOUS, -1);
}

struct sync_area *sync_area_map(int file) {
    CHECK(ftruncate(file, MAPPING_BYTES) == 0);
    return map_areas(MAP_SHARED, file);
}

void sync_area_open(struct sync_area *sync_area, int size) {
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    CHECK(pthread_barrier_init(&sync_area->barrier, &shared, (unsigned)size) == 0);
    CHECK(pthread_barrier_init(&sync_area->helper_barrier, &shared, (unsigned)size) == 0);
    pthread_barrierattr_destroy(&shared);
    sync_area->used = 1;
}

void sync_area_destroy(struct sync_area *sync_area) {
    if (sync_area)
        munmap(sync_area, MAPPING_BYTES);
}

void rank_barrier(const struct rank *rank) {
    pthread_barrier_wait(&rank->sync_area->barrier);
}

void rank_helper_barrier(const struct rank *rank) {
    pthread_barrier_wait(&rank->sync_area->helper_barrier);
}

void rank_allgather(const struct rank *rank, const void *mine, void *all, size_t bytes) {
    CHECK(bytes <= sizeof *rank->sync_area->slots);
    memcpy(rank->sync_area->slots[rank->index], mine, bytes);
    rank_barrier(rank);
    for (int i = 0; i < rank->size; i++)
        memcpy((char *)all + i * bytes, rank->sync_area->slots[i], bytes);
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

static int open_another(struct sync_area *first, int size) {
    const int index = atomic_fetch_add(&first->used, 1);
    CHECK(index < MOST_AREAS);
    first[index].index = index;
    sync_area_open(&first[index], size);
    return index;
}

struct rank rank_subset(struct rank *rank, int color, int key) {
    struct split_args {
        int color, key;
        int sync_area;
    } mine = {color, key, 0}, all[TUTTI_MAX_NODE_RANKS];
    struct sync_area *first = rank->sync_area - rank->sync_area->index;
    struct rank subset = {.device = rank->device, .stream = rank->stream, .data = rank->data};
    subset.shared_random = random_derive(random_next(&rank->shared_random), (uint64_t)color);
    subset.own_random = random_next(&rank->own_random);

    rank_allgather(rank, &mine, all, sizeof mine);
    for (int i = 0; i < rank->size; i++) {
        subset.size += all[i].color == color;
        subset.index +=
            all[i].color == color && (all[i].key < key || (all[i].key == key && i < rank->index));
    }
    if (subset.index == 0)
        mine.sync_area = open_another(first, subset.size);
    rank_allgather(rank, &mine, all, sizeof mine);
    for (int i = 0; i < rank->size; i++)
        if (all[i].color == color && all[i].sync_area)
            subset.sync_area = first + all[i].sync_area;
    CHECK(subset.sync_area);
    return subset;
}

/* It never gives up, since the test has a deadline. */
static tutti_status bootstrap_allgather(void *rank, const void *mine, void *all, size_t bytes,
                                        int64_t timeout_ms) {
    rank_allgather(rank, mine, all, bytes);
    return TUTTI_OK;
}

tutti_bootstrap rank_bootstrap(struct rank *rank) {
    return (tutti_bootstrap){sizeof(tutti_bootstrap), rank->index, rank->size, rank,
                             .allgather = bootstrap_allgather};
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

static tutti_status join_by_id(struct rank *rank, const tutti_config *config) {
    const tutti_id id = rank_new_id(rank);
    return tutti_comm_create(&id, rank->index, rank->size, rank->device, config, &rank->comm);
}

tutti_status rank_try_join(struct rank *rank, const tutti_config *config) {
    const tutti_status status = (mpi_launcher ? mpi_launcher->join : join_by_id)(rank, config);
    CHECK((status == TUTTI_OK) == (rank->comm != NULL));
    replace_joined(NULL, rank->comm);
    return status;
}

void rank_join(struct rank *rank) {
    const tutti_config config = rank_config();
    CHECK_OK(rank_try_join(rank, &config));
}

void rank_adopt(struct rank *rank) {
    replace_joined(rank->comm, NULL); /* if it was adopted before */
    replace_joined(NULL, rank->comm);
    CHECK_THAT(tutti_comm_rank(rank->comm) == rank->index &&
                   tutti_comm_size(rank->comm) == rank->size,
               "this is rank %d of %d, not %d of %d", tutti_comm_rank(rank->comm),
               tutti_comm_size(rank->comm), rank->index, rank->size);
    CHECK(tutti_comm_device(rank->comm) == rank->device);
}

struct rank rank_split(struct rank *rank, int color, int key) {
    struct rank child = rank_subset(rank, color, key);
    child.comm = rank->comm; /* which the split must overwrite */
    CHECK_OK(tutti_comm_split(rank->comm, color, key, NULL, &child.comm));
    CHECK((child.comm != NULL) == (color >= 0));
    if (child.comm)
        rank_adopt(&child);
    return child;
}

void rank_leave(struct rank *rank) {
    replace_joined(rank->comm, NULL);
    tutti_comm_destroy(rank->comm);
    rank->comm = NULL;
}

struct rank rank_duplicate(struct rank *rank) {
    struct rank duplicate = rank_subset(rank, 0, 0);
    duplicate.stream = rank->device == TUTTI_HOST ? NULL : gpu_stream_create();
    rank_join(&duplicate);
    return duplicate;
}

void rank_destroy_duplicate(struct rank *duplicate) {
    rank_leave(duplicate);
    if (duplicate->device != TUTTI_HOST)
        gpu_stream_destroy(duplicate->stream);
}

void rank_abort_comms(void) {
    for (size_t i = 0; i < LENGTH(joined); i++)
        tutti_comm_abort(joined[i]);
    for (size_t i = 0; i < LENGTH(joined); i++)
        tutti_comm_destroy(joined[i]);
}
