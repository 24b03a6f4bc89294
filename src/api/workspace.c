/* Workspaces: a variable buffer of bytes, and pinned memory. */
#include <tutti/workspace.h>

#include <stdlib.h>

#include "api/api.h"
#include "buffer/buffer.h"
#include "core/local.h"

struct tutti_workspace {
    tutti_buffer *buffer;
    tutti_memory *host;
};

static tutti_status allocate_host_side(tutti_comm *comm, size_t host_size, tutti_workspace **made) {
    tutti_device *device;
    *made = calloc(1, sizeof **made);
    if (!*made)
        return error_from_errno("allocate a workspace's handle");
    tutti_status status = buffer_device_of(comm_member(comm, 0), &device);
    return status == TUTTI_OK ? tutti_memory_allocate_pinned(device, host_size, &(*made)->host)
                              : status;
}

tutti_status tutti_workspace_create(tutti_comm *comm, const size_t *sizes, int ranks,
                                    size_t host_size, tutti_workspace **workspace) {
    const char *name = "workspace_create";
    tutti_workspace *made = NULL;
    tutti_status status, own_status = API_CLEAR_RESULT(workspace, "workspace");
    TRY(api_check_healthy(comm, name));
    if (own_status == TUTTI_OK)
        own_status = allocate_host_side(comm, host_size, &made);
    TRY(own_status == TUTTI_OK
            ? api_create_variable(comm, name, sizes, ranks, TUTTI_U8, &made->buffer)
            : buffer_refuse(comm, own_status, "tutti_workspace_create"));
    *workspace = made;
done:
    if (status != TUTTI_OK)
        tutti_workspace_destroy(made);
    return status;
}

void tutti_workspace_destroy(tutti_workspace *workspace) {
    buffer_release(tutti_workspace_buffer(workspace));
    tutti_memory_free(tutti_workspace_host_memory(workspace));
    free(workspace);
}

tutti_buffer *tutti_workspace_buffer(const tutti_workspace *workspace) {
    return workspace ? workspace->buffer : NULL;
}

tutti_memory *tutti_workspace_host_memory(const tutti_workspace *workspace) {
    return workspace ? workspace->host : NULL;
}

size_t tutti_workspace_size(const tutti_workspace *workspace, int rank) {
    return tutti_buffer_count(tutti_workspace_buffer(workspace), rank);
}

void *tutti_workspace_pointer(const tutti_workspace *workspace, int rank) {
    return tutti_buffer_pointer(tutti_workspace_buffer(workspace), rank);
}

void *const *tutti_workspace_pointers(const tutti_workspace *workspace) {
    return tutti_buffer_pointers(tutti_workspace_buffer(workspace));
}

size_t tutti_workspace_host_size(const tutti_workspace *workspace) {
    return workspace ? tutti_memory_size(workspace->host) : 0;
}

void *tutti_workspace_host_pointer(const tutti_workspace *workspace) {
    return workspace ? tutti_memory_pointer(workspace->host) : NULL;
}
