/* What a test's body works with: its rank, its communicator, and a barrier and an allgather that
   do not go through the library. */
#ifndef SUPPORT_RANK_H
#define SUPPORT_RANK_H

#include <tutti/tutti.h>

struct sync_area;

struct rank {
    int index;
    int size;
    int device;          /* TUTTI_HOST, or the GPU whose primary context is current */
    tutti_stream stream; /* NULL on the host */
    tutti_comm *comm;
    const void *data;
    const char *nodes;      /* the test's */
    uint64_t shared_random; /* the same on all ranks, so long as all draw from it alike */
    uint64_t own_random;
    struct sync_area *sync_area;
};

/* Memory that forked processes and threads share. Open it for `size` ranks while none uses it. */
struct sync_area *sync_area_create(void);
/* The same in a file that is empty at first, for processes that each map it. */
struct sync_area *sync_area_map(int file);
void sync_area_open(struct sync_area *sync_area, int size);
void sync_area_destroy(struct sync_area *sync_area);

/* Collective over the ranks of the sync area. */
void rank_barrier(const struct rank *rank);
void rank_helper_barrier(const struct rank *rank); /* for a second thread of each rank */
void rank_allgather(const struct rank *rank, const void *mine, void *all, size_t bytes);
bool rank_all_agree(const struct rank *rank, uint64_t value);
bool rank_any(const struct rank *rank, bool condition);
tutti_id rank_new_id(const struct rank *rank);

/* Collective: this rank's place among those of its colour, as a split must order them, with a
   sync area of their own and no communicator. It lasts until the test ends. */
struct rank rank_subset(struct rank *rank, int color, int key);

/* The sync area as a caller's own allgather. */
tutti_bootstrap rank_bootstrap(struct rank *rank);

/* The default config, with the timeout of the command line. */
tutti_config rank_config(void);

/* Collective: these set rank->comm to a new communicator of all ranks. */
void rank_join(struct rank *rank);
tutti_status rank_try_join(struct rank *rank, const tutti_config *config);

/* Collective: a subset, with the communicator that a split gives it. */
struct rank rank_split(struct rank *rank, int color, int key);

/* Checks that a communicator that the test put in rank->comm fits the rank. */
void rank_adopt(struct rank *rank);

/* Destroys rank->comm, if there is one. */
void rank_leave(struct rank *rank);

/* Collective: the same rank with a second communicator and a second stream. */
struct rank rank_duplicate(struct rank *rank);
void rank_destroy_duplicate(struct rank *duplicate);

/* Aborts and destroys the communicators that this thread has joined. */
void rank_abort_comms(void);

#endif
