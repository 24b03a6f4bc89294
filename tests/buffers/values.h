/* Buffers of TUTTI_U32 whose values vary with round, rank and index, and checks of them. */
#ifndef BUFFERS_VALUES_H
#define BUFFERS_VALUES_H

#include "buffers/handle.h"

/* Counts that take the small-call and the large-call algorithms. */
enum { FEW = 5, MANY = 70001 };

enum { SUM_OF_RANKS = -1 };

/* What a range must hold: a rank's values of one round, or their sum, from index `first` on. */
struct source {
    uint32_t round;
    int rank;
    size_t first;
};

uint32_t values_at(const struct handle *handle, struct source source, size_t index);

/* The caller frees them. */
uint32_t *values_make(const struct handle *handle, struct source source, size_t count);

/* Uploads a new round to the handle's ranks, and returns it. */
uint32_t values_fill(struct handle *handle, tutti_buffer *buffer);

/* New buffers, filled. The last has lengths[r] elements on rank r. */
tutti_buffer *values_distributed(struct handle *handle, size_t count);
tutti_buffer *values_rooted(struct handle *handle, int root, size_t count);
tutti_buffer *values_variable(struct handle *handle, const size_t *lengths);

/* Downloads a rank's part without waiting for anything else, and compares a range of it. */
void values_check_range(const struct handle *handle, tutti_buffer *buffer, int rank, size_t offset,
                        size_t count, struct source source);

/* The same for the whole of each part that the handle reaches. */
void values_check(const struct handle *handle, tutti_buffer *buffer, struct source source);

/* Each part holds its own rank's values of that round. */
void values_check_own(const struct handle *handle, tutti_buffer *buffer, uint32_t round);

/* A small and a large allreduce on new buffers: the communicator works. */
void values_run_sample(struct handle *handle);

#endif
