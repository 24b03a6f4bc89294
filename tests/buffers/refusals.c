/* Each misuse of buffers has its own status, changes nothing, and leaves no peer waiting. */
#include "buffers/suite.h"

/* Also checks that the result is cleared. */
#define CHECK_NOT_MADE(handle, call, status)                                                       \
    do {                                                                                           \
        (handle) = (void *)&(handle);                                                              \
        CHECK_STATUS(call, status);                                                                \
        CHECK((handle) == NULL);                                                                   \
    } while (0)

static void bad_creations(struct handle *handle) {
    tutti_comm *comm = handle->comm;
    tutti_buffer *made;
    tutti_workspace *workspace;
    const size_t lengths[] = {1, 2, 3}, huge[] = {SIZE_MAX / 2, SIZE_MAX / 2, 2};
    CHECK_NOT_MADE(made, tutti_buffer_create(NULL, 1, TUTTI_U8, &made), TUTTI_ERR_ARGUMENT);
    CHECK_NOT_MADE(made, tutti_buffer_create(comm, 1, (tutti_type)99, &made), TUTTI_ERR_ARGUMENT);
    CHECK_NOT_MADE(made, tutti_buffer_create(comm, SIZE_MAX / 4 + 2, TUTTI_U32, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_create(comm, 1, TUTTI_U8, NULL), TUTTI_ERR_ARGUMENT);
    for (int root = -1; root <= 3; root += 4)
        CHECK_NOT_MADE(made, tutti_buffer_create_rooted(comm, root, 1, TUTTI_U8, &made),
                       TUTTI_ERR_RANK);
    CHECK_NOT_MADE(made, tutti_buffer_create_variable(comm, lengths, 2, TUTTI_U8, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_ERROR_SAYS("2 lengths were given for a communicator of 3 ranks");
    CHECK_NOT_MADE(made, tutti_buffer_create_variable(comm, NULL, 3, TUTTI_U8, &made),
                   TUTTI_ERR_ARGUMENT);
    CHECK_NOT_MADE(made, tutti_buffer_create_variable(comm, huge, 3, TUTTI_U8, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(workspace, tutti_workspace_create(comm, lengths, 2, 8, &workspace),
                   TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_workspace_create(comm, lengths, 3, 8, NULL), TUTTI_ERR_ARGUMENT);
    values_run_sample(handle);
}

static void one_rank_differs(struct handle *handle) {
    tutti_comm *comm = handle->comm;
    tutti_buffer *made;
    tutti_registration *registration;
    const bool odd = handle->first == 1;
    CHECK_NOT_MADE(made, tutti_buffer_create(comm, odd ? 409598 : 409600, TUTTI_F32, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_ERROR_SAYS("409598 x f32");
    CHECK_ERROR_SAYS("409600 x f32");
    CHECK_NOT_MADE(made, tutti_buffer_create(comm, 4, odd ? TUTTI_I32 : TUTTI_F32, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made, tutti_buffer_create_rooted(comm, odd, 4, TUTTI_U8, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made,
                   tutti_buffer_create_variable(comm, (size_t[]){odd, !odd, 0}, 3, TUTTI_U8, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made, tutti_buffer_create_rooted(comm, odd ? 7 : 0, 4, TUTTI_U8, &made),
                   TUTTI_ERR_RANK);
    CHECK_ERROR_SAYS("rank 1");
    CHECK_NOT_MADE(
        registration,
        tutti_registration_create(comm, (void *[]){NULL}, (size_t[]){odd}, 1, &registration),
        TUTTI_ERR_ARGUMENT);
    values_run_sample(handle);
}

/* Rank 1 alone has the pointer and count that are given. */
static tutti_status import_with(const struct handle *handle, const tutti_buffer *good,
                                void *pointer, size_t count) {
    void *pointers[3];
    size_t counts[3];
    tutti_buffer *made = NULL;
    FOR_OWN_RANKS (rank, handle) {
        pointers[rank - handle->first] = rank == 1 ? pointer : tutti_buffer_pointer(good, rank);
        counts[rank - handle->first] = rank == 1 ? count : FEW;
    }
    const tutti_status status =
        tutti_buffer_import(handle->comm, pointers, counts, handle->count, TUTTI_U32, &made);
    CHECK((status == TUTTI_OK) == (made != NULL));
    tutti_buffer_destroy(made);
    return status;
}

static void bad_imports(struct handle *handle) {
    tutti_buffer *good = values_distributed(handle, FEW + 1), *made;
    char *own = tutti_buffer_pointer(good, 1);
    const size_t counts[] = {FEW, FEW, FEW, FEW};
    uint32_t on_host[FEW];
    CHECK_OK(import_with(handle, good, own, FEW));
    CHECK_STATUS(import_with(handle, good, own, FEW - 1), TUTTI_ERR_LENGTH);
    CHECK_STATUS(import_with(handle, good, NULL, FEW), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(import_with(handle, good, own ? own + 1 : NULL, FEW), TUTTI_ERR_ARGUMENT);
    if (handle_is_local(handle))
        CHECK_STATUS(import_with(handle, good, tutti_buffer_pointer(good, 0), FEW),
                     TUTTI_ERR_ARGUMENT);
    if (handle->process->device != TUTTI_HOST)
        CHECK_STATUS(import_with(handle, good, on_host, FEW), TUTTI_ERR_DEVICE_MISMATCH);
    CHECK_NOT_MADE(made,
                   tutti_buffer_import(handle->comm, tutti_buffer_pointers(good), counts,
                                       handle->count - 1, TUTTI_U32, &made),
                   TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made,
                   tutti_buffer_import(handle->comm, NULL, counts, handle->count, TUTTI_U32, &made),
                   TUTTI_ERR_ARGUMENT);
    tutti_buffer_destroy(good);
    values_run_sample(handle);
}

/* Every simulated GPU can address the others' memory, but it is not theirs. */
static void imports_from_another_device(struct handle *handle) {
    tutti_buffer *good = values_distributed(handle, FEW), *other = values_distributed(handle, FEW);
    CHECK_STATUS(import_with(handle, good, tutti_buffer_pointer(other, 2), FEW),
                 TUTTI_ERR_DEVICE_MISMATCH);
    CHECK_ERROR_SAYS("memory of GPU 2");

    struct handle on_host = *handle;
    for (int rank = 0; rank < handle->size; rank++)
        on_host.devices[rank] = TUTTI_HOST;
    on_host = handle_duplicate(&on_host);
    tutti_buffer *host = values_distributed(&on_host, FEW);
    CHECK_STATUS(import_with(&on_host, host, tutti_buffer_pointer(other, 1), FEW),
                 TUTTI_ERR_DEVICE_MISMATCH);
    tutti_buffer_destroy(host);
    handle_leave(&on_host);
    tutti_buffer_destroy(other);
    tutti_buffer_destroy(good);
}

static void bad_local_calls(struct handle *handle) {
    tutti_buffer *buffer = values_distributed(handle, FEW), *made;
    const uint32_t round = handle->round;
    tutti_buffer *rooted = values_rooted(handle, 1, FEW);
    tutti_buffer *variable = values_variable(handle, (size_t[]){9, 3, 9});
    uint32_t values[FEW + 1] = {0};
    const int own = handle->first;
    CHECK_STATUS(tutti_buffer_upload(NULL, own, values, FEW), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_buffer_upload(buffer, own, NULL, FEW), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_buffer_upload(buffer, own, values, FEW - 1), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_download(buffer, own, values, FEW + 1), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_upload(buffer, -1, values, FEW), TUTTI_ERR_RANK);
    CHECK_STATUS(tutti_buffer_download(buffer, 3, values, FEW), TUTTI_ERR_RANK);
    CHECK_STATUS(tutti_buffer_download(rooted, 0, values, FEW), TUTTI_ERR_RANK);
    if (!handle_is_local(handle))
        CHECK_STATUS(tutti_buffer_upload(buffer, (own + 1) % 3, values, FEW), TUTTI_ERR_RANK);
    CHECK_NOT_MADE(made, tutti_buffer_view(buffer, 1, FEW, &made), TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made, tutti_buffer_view(buffer, FEW + 1, 0, &made), TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made, tutti_buffer_view(rooted, 2, SIZE_MAX, &made), TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made, tutti_buffer_view(variable, 0, 4, &made), TUTTI_ERR_LENGTH);
    CHECK_NOT_MADE(made, tutti_buffer_view(NULL, 0, 0, &made), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_buffer_view(buffer, 0, 0, NULL), TUTTI_ERR_ARGUMENT);
    values_check_own(handle, buffer, round);
    tutti_buffer_destroy(variable);
    tutti_buffer_destroy(rooted);
    tutti_buffer_destroy(buffer);
}

struct assortment {
    tutti_buffer *four, *six, *rooted, *variable, *floats, *head, *middle;
};

static void bad_lengths(tutti_comm *comm, const struct assortment *of) {
    const size_t twos[9] = {2, 2, 2, 2, 2, 2, 2, 2, 2};
    CHECK_STATUS(tutti_buffer_allreduce(comm, of->four, of->six, TUTTI_SUM, NULL),
                 TUTTI_ERR_LENGTH);
    CHECK_ERROR_SAYS("tutti_buffer_allreduce");
    CHECK_STATUS(tutti_buffer_reduce(comm, of->four, of->rooted, TUTTI_SUM, NULL),
                 TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_broadcast(comm, of->rooted, of->four, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_gather(comm, of->six, of->rooted, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_gather(comm, of->variable, of->rooted, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_allgather(comm, of->variable, of->four, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_scatter(comm, of->rooted, of->four, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_reduce_scatter(comm, of->six, of->variable, TUTTI_SUM, NULL),
                 TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_alltoall(comm, of->four, of->four, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_alltoallv(comm, of->six, twos, of->four, twos, NULL),
                 TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_buffer_transfer(comm, of->six, 0, of->rooted, 1, NULL), TUTTI_ERR_LENGTH);
}

static void bad_arguments(tutti_comm *comm, const struct assortment *of) {
    const tutti_status bad = TUTTI_ERR_ARGUMENT;
    CHECK_STATUS(tutti_buffer_allreduce(NULL, of->four, of->four, TUTTI_SUM, NULL), bad);
    CHECK_STATUS(tutti_buffer_allreduce(comm, of->four, NULL, TUTTI_SUM, NULL), bad);
    CHECK_STATUS(tutti_buffer_allreduce(comm, of->four, of->floats, TUTTI_SUM, NULL), bad);
    CHECK_STATUS(tutti_buffer_allreduce(comm, of->floats, of->floats, TUTTI_BXOR, NULL), bad);
    CHECK_STATUS(tutti_buffer_allreduce(comm, of->rooted, of->six, TUTTI_SUM, NULL), bad);
    CHECK_ERROR_SAYS("is rooted, but must be distributed");
    CHECK_STATUS(tutti_buffer_broadcast(comm, of->six, of->six, NULL), bad);
    CHECK_STATUS(tutti_buffer_allreduce(comm, of->head, of->middle, TUTTI_SUM, NULL), bad);
    /* On rank 0 alone that would be the in-place form. */
    CHECK_STATUS(tutti_buffer_allgather(comm, of->head, of->six, NULL), bad);
    CHECK_STATUS(tutti_buffer_alltoallv(comm, of->six, NULL, of->four, NULL, NULL), bad);
    CHECK_STATUS(tutti_buffer_transfer(comm, of->six, 0, of->six, 3, NULL), TUTTI_ERR_RANK);
    CHECK_STATUS(tutti_buffer_transfer(comm, of->six, -1, of->six, 0, NULL), TUTTI_ERR_RANK);
}

static void bad_collectives(struct handle *handle) {
    struct assortment of = {.six = values_distributed(handle, 6)};
    const uint32_t round = handle->round;
    of.four = values_distributed(handle, 4);
    of.rooted = values_rooted(handle, 2, 6);
    of.variable = values_variable(handle, (size_t[]){1, 0, 4});
    CHECK_OK(tutti_buffer_create(handle->comm, 4, TUTTI_F32, &of.floats));
    CHECK_OK(tutti_buffer_view(of.six, 0, 2, &of.head));
    CHECK_OK(tutti_buffer_view(of.six, 1, 2, &of.middle));
    bad_lengths(handle->comm, &of);
    bad_arguments(handle->comm, &of);

    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_buffer_allreduce(handle->comm, of.six, of.six, TUTTI_SUM, NULL));
    CHECK_STATUS(tutti_buffer_broadcast(handle->comm, of.rooted, of.four, NULL), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_LENGTH);
    values_check_own(handle, of.six, round);
    tutti_buffer *all[] = {of.four, of.six, of.rooted, of.variable, of.floats, of.head, of.middle};
    for (size_t i = 0; i < LENGTH(all); i++)
        tutti_buffer_destroy(all[i]);
    values_run_sample(handle);
}

/* The later communicators may well get the address of the one that made the buffer. */
static void foreign_buffers(struct handle *handle) {
    struct handle duplicate = handle_duplicate(handle);
    tutti_buffer *foreign = values_distributed(&duplicate, FEW),
                 *own = values_distributed(handle, FEW);
    CHECK_STATUS(tutti_buffer_allreduce(handle->comm, foreign, own, TUTTI_SUM, NULL),
                 TUTTI_ERR_FOREIGN_BUFFER);
    CHECK_STATUS(tutti_buffer_allreduce(handle->comm, own, foreign, TUTTI_SUM, NULL),
                 TUTTI_ERR_FOREIGN_BUFFER);
    for (int has_buffers = 0; has_buffers < 2; has_buffers++) {
        handle_leave(&duplicate);
        duplicate = handle_duplicate(handle);
        if (has_buffers)
            values_run_sample(&duplicate);
        CHECK_STATUS(tutti_buffer_allreduce(duplicate.comm, foreign, foreign, TUTTI_SUM, NULL),
                     TUTTI_ERR_FOREIGN_BUFFER);
    }
    handle_leave(&duplicate);
    tutti_buffer_destroy(foreign);
    tutti_buffer_destroy(own);
}

const struct test refusal_tests[] = {
    BOTH_WAYS("bad creations", bad_creations, 0, ),
    PROCESSES("one rank asks for another buffer", one_rank_differs, 3, 0, ),
    BOTH_WAYS("bad imports", bad_imports, 0, ),
    LOCAL("imports from another device", imports_from_another_device, 3, 0, SIM_ONLY, ),
    BOTH_WAYS("bad uploads, downloads and views", bad_local_calls, 0, ),
    BOTH_WAYS("bad collectives", bad_collectives, 0, ),
    BOTH_WAYS("foreign buffers", foreign_buffers, 0, ),
    {0},
};
