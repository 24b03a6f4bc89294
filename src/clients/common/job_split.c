/* A job cut into groups, which take every step together. */
#include <stdlib.h>
#include <string.h>

#include "clients/common/fail.h"
#include "clients/common/job.h"

static _Thread_local struct job world;
static _Thread_local int *colors; /* of the world's ranks; NULL before a split */

const struct job *job_world(void) {
    return colors ? &world : &job;
}

int job_color_of(int world_rank) {
    return colors ? colors[world_rank] : 0;
}

static void allgather(const void *mine, void *all, size_t bytes) {
    char *everyone = allocate(world.size, bytes);
    world.allgather(mine, everyone, bytes);
    for (int rank = 0, member = 0; rank < world.size; rank++)
        if (colors[rank] == colors[world.rank])
            memcpy((char *)all + member++ * bytes, everyone + rank * bytes, bytes);
    free(everyone);
}

void job_split(int color) {
    world = job;
    colors = allocate(world.size, sizeof *colors);
    world.allgather(&color, colors, sizeof color);
    int first = world.rank;
    job.rank = job.size = 0;
    for (int rank = world.size - 1; rank >= 0; rank--)
        if (colors[rank] == color) {
            job.rank += rank < world.rank;
            job.size++;
            first = rank;
        }
    job.allgather = allgather;
    if (job.split)
        job.split(first);
}
