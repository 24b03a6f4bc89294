/* Fills buffers, and compares them with values that the test computes. */
#include "buffers/values.h"

#include <stdlib.h>

static uint32_t value_of(uint32_t round, int rank, size_t index) {
    const uint32_t mixed = ((uint32_t)index * 67 + (uint32_t)rank) * 2654435761U + round * 40503;
    return mixed ^ mixed >> 15;
}

uint32_t values_at(const struct handle *handle, struct source source, size_t index) {
    if (source.rank != SUM_OF_RANKS)
        return value_of(source.round, source.rank, source.first + index);
    uint32_t sum = 0;
    for (int rank = 0; rank < handle->size; rank++)
        sum += value_of(source.round, rank, source.first + index);
    return sum;
}

uint32_t *values_make(const struct handle *handle, struct source source, size_t count) {
    uint32_t *values = calloc(count + 1, sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = values_at(handle, source, i);
    return values;
}

uint32_t values_fill(struct handle *handle, tutti_buffer *buffer) {
    const uint32_t round = ++handle->round;
    FOR_OWN_RANKS (rank, handle) {
        const size_t count = tutti_buffer_count(buffer, rank);
        uint32_t *values = values_make(handle, (struct source){round, rank, 0}, count);
        CHECK_OK(tutti_buffer_upload(buffer, rank, values, count));
        free(values);
    }
    return round;
}

tutti_buffer *values_distributed(struct handle *handle, size_t count) {
    tutti_buffer *buffer = NULL;
    CHECK_OK(tutti_buffer_create(handle->comm, count, TUTTI_U32, &buffer));
    values_fill(handle, buffer);
    return buffer;
}

tutti_buffer *values_rooted(struct handle *handle, int root, size_t count) {
    tutti_buffer *buffer = NULL;
    CHECK_OK(tutti_buffer_create_rooted(handle->comm, root, count, TUTTI_U32, &buffer));
    values_fill(handle, buffer);
    return buffer;
}

tutti_buffer *values_variable(struct handle *handle, const size_t *lengths) {
    tutti_buffer *buffer = NULL;
    CHECK_OK(tutti_buffer_create_variable(handle->comm, lengths, handle->size, TUTTI_U32, &buffer));
    values_fill(handle, buffer);
    return buffer;
}

void values_check_range(const struct handle *handle, tutti_buffer *buffer, int rank, size_t offset,
                        size_t count, struct source source) {
    const size_t length = tutti_buffer_count(buffer, rank);
    uint32_t *found = calloc(length + 1, sizeof *found);
    CHECK(found && offset + count <= length);
    CHECK_OK(tutti_buffer_download(buffer, rank, found, length));
    for (size_t i = 0; i < count; i++)
        CHECK_THAT(found[offset + i] == values_at(handle, source, i),
                   "element %zu of %zu on rank %d is %#x, not %#x", offset + i, length, rank,
                   found[offset + i], values_at(handle, source, i));
    free(found);
}

void values_check(const struct handle *handle, tutti_buffer *buffer, struct source source) {
    FOR_OWN_RANKS (rank, handle)
        values_check_range(handle, buffer, rank, 0, tutti_buffer_count(buffer, rank), source);
}

void values_check_own(const struct handle *handle, tutti_buffer *buffer, uint32_t round) {
    FOR_OWN_RANKS (rank, handle)
        values_check_range(handle, buffer, rank, 0, tutti_buffer_count(buffer, rank),
                           (struct source){round, rank, 0});
}

void values_run_sample(struct handle *handle) {
    for (size_t count = FEW; count <= MANY; count += MANY - FEW) {
        tutti_buffer *buffer = values_distributed(handle, count);
        CHECK_OK(tutti_buffer_allreduce(handle->comm, buffer, buffer, TUTTI_SUM, NULL));
        values_check(handle, buffer, (struct source){handle->round, SUM_OF_RANKS, 0});
        tutti_buffer_destroy(buffer);
    }
}
