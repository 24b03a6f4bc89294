/* The limits of ranks on a node, and what a rank holds below them. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "crowded/suite.h"
#include "support/process.h"

static int count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int count_shared_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    int count = 0;
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "/memfd:tutti") != NULL;
    fclose(maps);
    return count;
}

/* With some for each peer, 256 large buffers would use up the mappings that a process may have. */
static void few_descriptors_and_mappings(struct rank *rank) {
    const int descriptors = count_descriptors();
    tutti_buffer *buffer;
    rank_join(rank);
    CHECK_OK(tutti_buffer_create(rank->comm, 2 << 20, TUTTI_U8, &buffer));
    CHECK_THAT(count_descriptors() - descriptors <= 6 && count_shared_mappings() <= 6,
               "it holds %d descriptors and %d mappings", count_descriptors() - descriptors,
               count_shared_mappings());
    tutti_buffer_destroy(buffer);
    rank_leave(rank);
}

static void the_most_ranks_in_one_process(struct rank *process) {
    static int devices[TUTTI_MAX_NODE_RANKS], values[TUTTI_MAX_NODE_RANKS];
    const tutti_config config = rank_config();
    const int size = TUTTI_MAX_NODE_RANKS;
    tutti_comm *comm;
    for (int rank = 0; rank < size; rank++)
        devices[rank] = TUTTI_HOST;
    CHECK_OK(tutti_comm_create_local(devices, size, &config, &comm));
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < size; rank++) {
        values[rank] = rank;
        CHECK_OK(tutti_allreduce(tutti_comm_member(comm, rank), &values[rank], &values[rank], 1,
                                 TUTTI_I32, TUTTI_SUM, NULL));
    }
    CHECK_OK(tutti_group_end());
    for (int rank = 0; rank < size; rank++)
        CHECK(values[rank] == size * (size - 1) / 2);
    tutti_comm_destroy(comm);
}

/* More than the first of them has descriptors for. One that is descheduled as it connects may be
   taken for a stranger, and then finds only that the first has gone. */
static void far_too_many_ranks(struct rank *process) {
    enum { RANKS = 1100 };
    static pid_t children[RANKS];
    const tutti_id id = rank_new_id(process);
    const tutti_config config = rank_config();
    int gate[2];
    CHECK(pipe(gate) == 0);
    for (int rank = 0; rank < RANKS; rank++) {
        if ((children[rank] = fork_child()) > 0)
            continue;
        tutti_comm *comm;
        CHECK(close(gate[1]) == 0 && read(gate[0], &(char){0}, 1) == 0);
        const tutti_status status = tutti_comm_create(&id, rank, RANKS, TUTTI_HOST, &config, &comm);
        const bool is_clear =
            status == TUTTI_ERR_UNSUPPORTED && strstr(tutti_last_error(), "ranks per node");
        _exit(!is_clear && status != TUTTI_ERR_PEER_LOST);
    }
    CHECK(close(gate[0]) == 0 && close(gate[1]) == 0);
    for (int rank = 0; rank < RANKS; rank++)
        await_child(children[rank]);
}

/* It is refused before any GPU is looked for. */
static void too_many_ranks_on_gpus(struct rank *rank) {
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = rank_config();
    CHECK_STATUS(
        tutti_comm_create(&id, rank->index, rank->size, TUTTI_ANY_GPU, &config, &rank->comm),
        TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("the limit is %d ranks per node on GPUs", TUTTI_MAX_GPU_RANKS);
}

static void the_callers_own_bootstrap(struct rank *rank) {
    const tutti_bootstrap bootstrap = rank_bootstrap(rank);
    const tutti_config config = rank_config();
    CHECK_OK(tutti_comm_create_bootstrap(&bootstrap, TUTTI_HOST, &config, &rank->comm));
    check_sum(rank->comm, 1);
    rank_leave(rank);
}

const struct test limit_tests[] = {
    {"few descriptors and mappings", few_descriptors_and_mappings, .flags = NO_COMM,
     .applies = is_one_node},
    {"too many ranks on GPUs", too_many_ranks_on_gpus, .flags = NO_COMM},
    {"the caller's own bootstrap", the_callers_own_bootstrap, .flags = NO_COMM},
    {"far too many ranks", far_too_many_ranks, 1, NO_COMM | LONG, .applies = is_one_node},
    {"the most ranks in one process", the_most_ranks_in_one_process, 1, NO_COMM,
     .applies = is_one_node},
    {0},
};
