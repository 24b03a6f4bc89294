/* Queries, views, imports, registrations and workspaces. */
#include <stdlib.h>

#include "buffers/suite.h"
#include "support/cluster.h"

static void check_parts(const struct handle *handle, const tutti_buffer *buffer,
                        const size_t lengths[3]) {
    for (int rank = -1; rank <= 3; rank++) {
        tutti_comm *member = tutti_comm_member(handle->comm, rank);
        const size_t length = rank >= 0 && rank < 3 ? lengths[rank] : 0;
        void *pointer = tutti_buffer_pointer(buffer, rank);
        CHECK(tutti_buffer_count(buffer, rank) == length);
        CHECK((pointer != NULL) == (member && length > 0));
        CHECK((uintptr_t)pointer % 256 == 0);
        if (!member) {
            CHECK(!tutti_buffer_device(buffer, rank) && !tutti_buffer_memory(buffer, rank));
            continue;
        }
        CHECK(tutti_buffer_pointers(buffer)[rank - handle->first] == pointer);
        CHECK(tutti_buffer_device(buffer, rank));
        CHECK(tutti_device_ordinal(tutti_buffer_device(buffer, rank)) == tutti_comm_device(member));
        CHECK(tutti_memory_pointer(tutti_buffer_memory(buffer, rank)) == pointer);
        CHECK(tutti_memory_size(tutti_buffer_memory(buffer, rank)) ==
              length * tutti_type_size(tutti_buffer_type(buffer)));
    }
}

static void queries(struct handle *handle) {
    size_t lengths[] = {7, 0, 400000};
    tutti_buffer *buffers[] = {values_distributed(handle, 7), values_rooted(handle, 1, 9),
                               values_variable(handle, lengths), values_distributed(handle, 0)};
    lengths[0] = 1; /* which the buffer has copied */
    const size_t expected[][3] = {{7, 7, 7}, {0, 9, 0}, {7, 0, 400000}, {0, 0, 0}};
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        check_parts(handle, buffers[i], expected[i]);
        CHECK(tutti_buffer_type(buffers[i]) == TUTTI_U32);
        CHECK(tutti_buffer_root(buffers[i]) == (i == 1 ? 1 : -1));
        tutti_buffer_destroy(buffers[i]);
    }
    CHECK(tutti_buffer_count(NULL, 0) == 0 && tutti_buffer_root(NULL) == -1);
    CHECK(!tutti_buffer_pointer(NULL, 0) && !tutti_buffer_pointers(NULL));
    CHECK(!tutti_buffer_device(NULL, 0) && !tutti_buffer_memory(NULL, 0));
    tutti_buffer_destroy(NULL);
}

static tutti_buffer *view_of(tutti_buffer *buffer, size_t offset, size_t count) {
    tutti_buffer *view = NULL;
    CHECK_OK(tutti_buffer_view(buffer, offset, count, &view));
    return view;
}

static void views(struct handle *handle) {
    enum { TO = MANY + 3, END = TO + MANY };
    tutti_buffer *whole = values_distributed(handle, END + 2);
    const uint32_t round = handle->round;
    tutti_buffer *tail = view_of(whole, 2, END), *send = view_of(whole, 1, MANY),
                 *recv = view_of(tail, TO - 2, MANY);
    tutti_buffer_destroy(tail);
    CHECK_OK(tutti_buffer_allreduce(handle->comm, send, recv, TUTTI_SUM, NULL));
    FOR_OWN_RANKS (rank, handle) {
        values_check_range(handle, whole, rank, TO, MANY, (struct source){round, SUM_OF_RANKS, 1});
        values_check_range(handle, whole, rank, 0, TO, (struct source){round, rank, 0});
        values_check_range(handle, whole, rank, END, 2, (struct source){round, rank, END});
    }
    /* The views keep the memory, so a new buffer cannot get it. */
    tutti_buffer_destroy(whole);
    tutti_buffer_destroy(values_distributed(handle, END + 2));
    values_check(handle, recv, (struct source){round, SUM_OF_RANKS, 1});

    tutti_buffer *rooted = values_rooted(handle, 2, MANY + 9), *part = view_of(rooted, 9, MANY);
    CHECK(tutti_buffer_root(part) == 2 && tutti_buffer_count(part, 0) == 0);
    CHECK_OK(tutti_buffer_broadcast(handle->comm, part, recv, NULL));
    values_check(handle, recv, (struct source){handle->round, 2, 9});

    tutti_buffer *variable = values_variable(handle, (size_t[]){9, 6, 20}),
                 *common = view_of(variable, 2, 4);
    CHECK_OK(tutti_buffer_allreduce(handle->comm, common, common, TUTTI_SUM, NULL));
    values_check(handle, common, (struct source){handle->round, SUM_OF_RANKS, 2});
    tutti_buffer *all[] = {send, recv, rooted, part, variable, common};
    for (size_t i = 0; i < LENGTH(all); i++)
        tutti_buffer_destroy(all[i]);
}

/* Memory of the caller's on each of the handle's ranks, each at another alignment. */
struct own_memory {
    tutti_memory *memory[3];
    void *pointers[3];
    size_t counts[3], sizes[3];
};

static struct own_memory allocate_own(const struct handle *handle, bool from_pool) {
    struct own_memory own = {0};
    for (int i = 0; i < handle->count; i++) {
        tutti_device *device = handle_open_device(handle, handle->first + i);
        const size_t bytes = (MANY + 3) * sizeof(uint32_t);
        CHECK_OK(from_pool && handle->first + i == 1
                     ? tutti_memory_allocate_async(device, bytes, tutti_device_stream(device),
                                                   &own.memory[i])
                     : tutti_memory_allocate(device, bytes, &own.memory[i]));
        CHECK_OK(tutti_memory_wait(own.memory[i], TUTTI_WRITE));
        own.pointers[i] = (uint32_t *)tutti_memory_pointer(own.memory[i]) + handle->first + i;
        own.counts[i] = MANY;
        own.sizes[i] = MANY * sizeof(uint32_t);
        tutti_device_close(device);
    }
    return own;
}

static void free_own(const struct own_memory *own) {
    for (int i = 0; i < 3; i++)
        CHECK_OK(tutti_memory_free(own->memory[i]));
}

static void check_sum_in_own(const struct handle *handle, const struct own_memory *own) {
    FOR_OWN_RANKS (rank, handle) {
        uint32_t *found = values_make(handle, (struct source){0}, MANY);
        CHECK_OK(tutti_memory_download(found, own->memory[rank - handle->first],
                                       (size_t)rank * sizeof *found, MANY * sizeof *found));
        for (size_t i = 0; i < MANY; i++)
            CHECK(found[i] ==
                  values_at(handle, (struct source){handle->round, SUM_OF_RANKS, 0}, i));
        free(found);
    }
}

/* Another process cannot map pool memory, or any of the host's. */
static void imports(struct handle *handle) {
    for (int from_pool = 0; from_pool < 2; from_pool++) {
        const struct own_memory own = allocate_own(handle, from_pool);
        tutti_buffer *buffer = NULL;
        CHECK_OK(tutti_buffer_import(handle->comm, own.pointers, own.counts, handle->count,
                                     TUTTI_U32, &buffer));
        FOR_OWN_RANKS (rank, handle)
            CHECK(tutti_buffer_pointer(buffer, rank) == own.pointers[rank - handle->first]);
        values_fill(handle, buffer);
        CHECK_OK(tutti_buffer_allreduce(handle->comm, buffer, buffer, TUTTI_SUM, NULL));
        tutti_buffer_destroy(buffer);
        check_sum_in_own(handle, &own);
        free_own(&own);
    }
}

static void reduce_own(struct handle *handle, const struct own_memory *own) {
    handle->round++;
    CHECK_OK(tutti_group_begin());
    FOR_OWN_RANKS (rank, handle) {
        const int i = rank - handle->first;
        uint32_t *values = values_make(handle, (struct source){handle->round, rank, 0}, MANY);
        CHECK_OK(tutti_memory_upload(own->memory[i], (size_t)rank * sizeof *values, values,
                                     own->sizes[i]));
        free(values);
        CHECK_OK(tutti_allreduce(tutti_comm_member(handle->comm, rank), own->pointers[i],
                                 own->pointers[i], MANY, TUTTI_U32, TUTTI_SUM,
                                 tutti_device_stream(tutti_memory_device(own->memory[i]))));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_comm_wait(handle->comm));
    check_sum_in_own(handle, own);
}

/* Only peers on this rank's node map its memory, and only rank 1's can come from the pool. */
static bool is_mapped_by_processes(const struct handle *handle, bool on_gpu, bool from_pool) {
    const int node = cluster_node_of(handle->first);
    int neighbours = 0;
    for (int rank = 0; rank < handle->size; rank++)
        neighbours += rank != handle->first && cluster_node_of(rank) == node;
    return neighbours == 0 || (on_gpu && !(from_pool && cluster_node_of(1) == node));
}

static void registrations(struct handle *handle) {
    const bool on_gpu = handle->process->device != TUTTI_HOST;
    for (int from_pool = 0; from_pool < 2; from_pool++) {
        const struct own_memory own = allocate_own(handle, from_pool);
        tutti_registration *registration = NULL;
        CHECK_OK(tutti_registration_create(handle->comm, own.pointers, own.sizes, handle->count,
                                           &registration));
        if (!handle_is_local(handle))
            CHECK(tutti_registration_is_shared(registration) ==
                  is_mapped_by_processes(handle, on_gpu, from_pool));
        else if (tutti_comm_device(handle->comm) != TUTTI_ANY_GPU)
            CHECK(tutti_registration_is_shared(registration));
        reduce_own(handle, &own);
        tutti_registration_destroy(registration);
        reduce_own(handle, &own);
        rank_barrier(handle->process);
        free_own(&own);
    }
    CHECK(!tutti_registration_is_shared(NULL));
    tutti_registration_destroy(NULL);
}

static void check_workspace(struct handle *handle, const size_t sizes[3], size_t host_size) {
    tutti_workspace *workspace = NULL;
    CHECK_OK(tutti_workspace_create(handle->comm, sizes, 3, host_size, &workspace));
    tutti_buffer *buffer = tutti_workspace_buffer(workspace);
    unsigned char *host = tutti_workspace_host_pointer(workspace), last = 0;
    check_parts(handle, buffer, sizes);
    CHECK(tutti_workspace_host_size(workspace) == host_size && (host != NULL) == (host_size > 0));
    FOR_OWN_RANKS (rank, handle) {
        tutti_memory *memory = tutti_buffer_memory(buffer, rank);
        CHECK(tutti_workspace_size(workspace, rank) == sizes[rank]);
        CHECK(tutti_workspace_pointer(workspace, rank) == tutti_memory_pointer(memory));
        CHECK(tutti_workspace_pointers(workspace)[rank - handle->first] ==
              tutti_memory_pointer(memory));
        if (!host || sizes[rank] == 0)
            continue;
        host[host_size - 1] = (unsigned char)(7 + rank);
        CHECK_OK(tutti_memory_copy(memory, sizes[rank] - 1, tutti_workspace_host_memory(workspace),
                                   host_size - 1, 1, NULL));
        CHECK_OK(tutti_memory_download(&last, memory, sizes[rank] - 1, 1));
        CHECK(last == 7 + rank);
    }
    tutti_workspace_destroy(workspace);
}

static void workspaces(struct handle *handle) {
    check_workspace(handle, (size_t[]){100, 0, 3 << 20}, 1000 + (size_t)handle->first);
    check_workspace(handle, (size_t[]){0, 0, 0}, 0);
    CHECK(!tutti_workspace_pointer(NULL, 0) && !tutti_workspace_host_pointer(NULL));
    CHECK(tutti_workspace_size(NULL, 0) == 0 && tutti_workspace_host_size(NULL) == 0);
    tutti_workspace_destroy(NULL);
}

const struct test memory_tests[] = {
    BOTH_WAYS("queries", queries, 0, ),       BOTH_WAYS("views", views, 0, ),
    BOTH_WAYS("imports", imports, LIGHT, ),   BOTH_WAYS("registrations", registrations, 0, ),
    BOTH_WAYS("workspaces", workspaces, 0, ), {0},
};
