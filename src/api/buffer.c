/* The public functions that make, fill and describe buffers. */
#include "buffer/buffer.h"

#include <inttypes.h>
#include <stdio.h>

#include "api/api.h"
#include "core/local.h"

enum { WHAT_SIZE = 128 };

static const char *type_text(tutti_type type) {
    return tutti_type_size(type) > 0 ? tutti_type_name(type) : "an unknown type";
}

static tutti_status check_shape(const struct shape *shape) {
    size_t element = tutti_type_size(shape->type);
    if (element == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "type %d is not a tutti_type", (int)shape->type);
    if (shape->kind == ROOTED && (shape->root < 0 || shape->root >= shape->ranks))
        return FAIL(TUTTI_ERR_RANK, "root %d is outside 0 to %d", shape->root, shape->ranks - 1);
    if (shape->count > PTRDIFF_MAX / element)
        return FAIL(TUTTI_ERR_LENGTH, "the length overflows a byte count");
    return TUTTI_OK;
}

/* `own_status` is from the checks of the arguments that the shape does not hold. */
static tutti_status create(tutti_comm *comm, tutti_status own_status, const char *what,
                           const struct shape *shape, void *const *imports, tutti_buffer **buffer) {
    if (own_status == TUTTI_OK)
        own_status = API_CLEAR_RESULT(buffer, "buffer");
    if (own_status == TUTTI_OK)
        own_status = check_shape(shape);
    return buffer_create(comm, (struct heap_request){own_status, what, 0}, shape, imports, buffer);
}

static tutti_status begin(tutti_comm *comm, const char *name, tutti_buffer **buffer) {
    if (buffer)
        *buffer = NULL;
    return api_check_healthy(comm, name);
}

tutti_status tutti_buffer_create(tutti_comm *comm, size_t count, tutti_type type,
                                 tutti_buffer **buffer) {
    char what[WHAT_SIZE];
    tutti_status status = begin(comm, "buffer_create", buffer);
    if (status != TUTTI_OK)
        return status;
    snprintf(what, sizeof what, "tutti_buffer_create(%zu x %s)", count, type_text(type));
    return create(comm, TUTTI_OK, what,
                  &(struct shape){DISTRIBUTED, type, comm->size, -1, count, NULL}, NULL, buffer);
}

tutti_status tutti_buffer_create_rooted(tutti_comm *comm, int root, size_t count, tutti_type type,
                                        tutti_buffer **buffer) {
    char what[WHAT_SIZE];
    tutti_status status = begin(comm, "buffer_create_rooted", buffer);
    if (status != TUTTI_OK)
        return status;
    snprintf(what, sizeof what, "tutti_buffer_create_rooted(%zu x %s, root %d)", count,
             type_text(type), root);
    return create(comm, TUTTI_OK, what,
                  &(struct shape){ROOTED, type, comm->size, root, count, NULL}, NULL, buffer);
}

static tutti_status check_counts(const size_t *counts, int ranks, int size) {
    if (ranks != size)
        return FAIL(TUTTI_ERR_LENGTH, "%d lengths were given for a communicator of %d ranks", ranks,
                    size);
    return counts ? TUTTI_OK : FAIL(TUTTI_ERR_ARGUMENT, "the array of lengths is NULL");
}

tutti_status api_create_variable(tutti_comm *comm, const char *name, const size_t *counts,
                                 int ranks, tutti_type type, tutti_buffer **buffer) {
    char what[WHAT_SIZE];
    struct shape shape = {VARIABLE, type, comm->size, -1, 0, counts};
    uint64_t digest = 0;
    tutti_status own_status = check_counts(counts, ranks, comm->size);
    snprintf(what, sizeof what, "tutti_%s", name);
    if (own_status == TUTTI_OK) {
        for (int rank = 0; rank < ranks; rank++) {
            if (__builtin_add_overflow(shape.count, counts[rank], &shape.count))
                shape.count = SIZE_MAX;
            digest = digest_add(digest, counts[rank]);
        }
        snprintf(what, sizeof what, "tutti_%s(%zu x %s in all, lengths #%" PRIx64 ")", name,
                 shape.count, type_text(type), digest);
    }
    return create(comm, own_status, what, &shape, NULL, buffer);
}

tutti_status tutti_buffer_create_variable(tutti_comm *comm, const size_t *counts, int ranks,
                                          tutti_type type, tutti_buffer **buffer) {
    const char *name = "buffer_create_variable";
    tutti_status status = begin(comm, name, buffer);
    return status != TUTTI_OK ? status
                              : api_create_variable(comm, name, counts, ranks, type, buffer);
}

tutti_status api_check_callers_memory(const tutti_comm *comm, void *const *pointers,
                                      const size_t *lengths, int local_ranks) {
    if (local_ranks != comm_member_count(comm))
        return FAIL(TUTTI_ERR_LENGTH, "%d pointers were given, but the handle drives %d %s",
                    local_ranks, comm_member_count(comm), comm->local ? "ranks" : "rank");
    if (!pointers || !lengths)
        return FAIL(TUTTI_ERR_ARGUMENT, "the array of %s is NULL",
                    pointers ? "lengths" : "pointers");
    for (int i = 0; i < local_ranks; i++)
        if (!pointers[i] && lengths[i] > 0)
            return FAIL(TUTTI_ERR_ARGUMENT, "rank %d's pointer is NULL, but its length is %zu",
                        comm_member(comm, i)->rank, lengths[i]);
    return TUTTI_OK;
}

static tutti_status check_import(const tutti_comm *comm, void *const *pointers,
                                 const size_t *counts, int index, tutti_type type) {
    size_t element = tutti_type_size(type), bytes = counts[0] * element;
    uintptr_t address = (uintptr_t)pointers[index];
    int rank = comm_member(comm, index)->rank;
    if (counts[index] != counts[0])
        return FAIL(TUTTI_ERR_LENGTH, "rank %d has %zu elements, but rank 0 has %zu", rank,
                    counts[index], counts[0]);
    if (bytes > 0 && address % element != 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "rank %d's pointer (%p) is not aligned for %s", rank,
                    pointers[index], tutti_type_name(type));
    for (int other = 0; other < index; other++)
        if (address - (uintptr_t)pointers[other] < bytes ||
            (uintptr_t)pointers[other] - address < bytes)
            return FAIL(TUTTI_ERR_ARGUMENT, "the memory of ranks %d and %d overlaps", other, rank);
    return TUTTI_OK;
}

tutti_status tutti_buffer_import(tutti_comm *comm, void *const *pointers, const size_t *counts,
                                 int local_ranks, tutti_type type, tutti_buffer **buffer) {
    char what[WHAT_SIZE] = "tutti_buffer_import";
    tutti_status status = begin(comm, "buffer_import", buffer);
    if (status != TUTTI_OK)
        return status;
    struct shape shape = {DISTRIBUTED, type, comm->size, -1, 0, NULL};
    TRY(api_check_callers_memory(comm, pointers, counts, local_ranks));
    shape.count = counts[0];
    snprintf(what, sizeof what, "tutti_buffer_import(%zu x %s)", shape.count, type_text(type));
    TRY(check_shape(&shape));
    for (int i = 0; i < local_ranks; i++)
        TRY(check_import(comm, pointers, counts, i, type));
done:
    return create(comm, status, what, &shape, pointers, buffer);
}

static tutti_status check_range(const struct shape *shape, size_t offset, size_t count) {
    int first = shape->kind == ROOTED ? shape->root : 0;
    for (int rank = first; rank < (shape->kind == VARIABLE ? shape->ranks : first + 1); rank++) {
        size_t length = shape_count(shape, rank);
        if (offset > length || count > length - offset)
            return FAIL(TUTTI_ERR_LENGTH,
                        "tutti_buffer_view: %zu elements from %zu on do not fit in rank %d's %zu",
                        count, offset, rank, length);
    }
    return TUTTI_OK;
}

tutti_status tutti_buffer_view(tutti_buffer *buffer, size_t offset, size_t count,
                               tutti_buffer **view) {
    tutti_status status;
    TRY(API_CLEAR_RESULT(view, "view"));
    if (!buffer)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_buffer_view: the buffer is NULL");
    TRY(check_range(&buffer->shape, offset, count));
    TRY(buffer_view(buffer, offset, count, view));
done:
    return status;
}

static tutti_status check_copy(const char *name, const tutti_buffer *buffer, int rank,
                               const void *values, size_t count) {
    if (!buffer)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s: the buffer is NULL", name);
    const struct shape *shape = &buffer->shape;
    if (rank < 0 || rank >= shape->ranks)
        return FAIL(TUTTI_ERR_RANK, "%s: rank %d is outside 0 to %d", name, rank, shape->ranks - 1);
    if (!buffer_part(buffer, rank))
        return FAIL(TUTTI_ERR_RANK, "%s: this handle reaches rank %d only, not rank %d", name,
                    buffer->first_rank, rank);
    if (shape->kind == ROOTED && rank != shape->root && count > 0)
        return FAIL(TUTTI_ERR_RANK,
                    "%s: the buffer is rooted on rank %d, and has nothing on rank %d", name,
                    shape->root, rank);
    if (count != shape_count(shape, rank))
        return FAIL(TUTTI_ERR_LENGTH, "%s: the buffer has %zu elements on rank %d, not %zu", name,
                    shape_count(shape, rank), rank, count);
    if (!values && count > 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s: values is NULL", name);
    return TUTTI_OK;
}

tutti_status tutti_buffer_upload(tutti_buffer *buffer, int rank, const void *values, size_t count) {
    tutti_status status = check_copy(__func__, buffer, rank, values, count);
    if (status != TUTTI_OK || count == 0)
        return status;
    return tutti_memory_upload(tutti_buffer_memory(buffer, rank), 0, values,
                               count * tutti_type_size(buffer->shape.type));
}

tutti_status tutti_buffer_download(tutti_buffer *buffer, int rank, void *values, size_t count) {
    tutti_status status = check_copy(__func__, buffer, rank, values, count);
    if (status != TUTTI_OK || count == 0)
        return status;
    return tutti_memory_download(values, tutti_buffer_memory(buffer, rank), 0,
                                 count * tutti_type_size(buffer->shape.type));
}

size_t tutti_buffer_count(const tutti_buffer *buffer, int rank) {
    return buffer && rank >= 0 && rank < buffer->shape.ranks ? shape_count(&buffer->shape, rank)
                                                             : 0;
}

tutti_type tutti_buffer_type(const tutti_buffer *buffer) {
    return buffer ? buffer->shape.type : TUTTI_U8;
}

int tutti_buffer_root(const tutti_buffer *buffer) {
    return buffer ? buffer->shape.root : -1;
}

void *tutti_buffer_pointer(const tutti_buffer *buffer, int rank) {
    return buffer_part(buffer, rank) ? buffer->pointers[rank - buffer->first_rank] : NULL;
}

tutti_memory *tutti_buffer_memory(const tutti_buffer *buffer, int rank) {
    const struct part *part = buffer_part(buffer, rank);
    return part ? part->memory : NULL;
}

tutti_device *tutti_buffer_device(const tutti_buffer *buffer, int rank) {
    const struct part *part = buffer_part(buffer, rank);
    return part ? tutti_memory_device(part->memory) : NULL;
}

void *const *tutti_buffer_pointers(const tutti_buffer *buffer) {
    return buffer ? buffer->pointers : NULL;
}

void tutti_buffer_destroy(tutti_buffer *buffer) {
    buffer_release(buffer);
}
