/* A barrier and an allgather, in memory that threads or forked processes share. */
#ifndef COMMON_SHM_GROUP_H
#define COMMON_SHM_GROUP_H

#include <stddef.h>

struct shm_group;

/* Its `size` members spin only if this process may use at least `cores_to_spin` cores. */
struct shm_group *shm_group_create(int size, int cores_to_spin);
void shm_group_destroy(struct shm_group *group);

void shm_group_barrier(struct shm_group *group);
void shm_group_allgather(struct shm_group *group, int member, const void *mine, void *all,
                         size_t bytes);

#endif
