/* Registrations: a heap block for the caller's memory, for each rank of the handle. */
#include <tutti/registration.h>

#include <stdlib.h>

#include "api/api.h"
#include "api/device.h"
#include "buffer/buffer.h"
#include "core/local.h"
#include "core/net/net.h"

static const char what[] = "tutti_registration_create";

struct tutti_registration {
    int count;
    struct heap_block blocks[];
};

struct request {
    tutti_comm *comm;
    void *const *pointers;
    const size_t *sizes;
    tutti_registration *made;
};

/* Turns *pointer into the address that a pointer call would use. */
static tutti_status resolve(struct device *device, void **pointer, size_t bytes) {
    if (bytes > PTRDIFF_MAX || bytes > UINTPTR_MAX - (uintptr_t)*pointer)
        return FAIL(TUTTI_ERR_LENGTH, "%p plus %zu bytes overflows an address", *pointer, bytes);
    return api_resolve(device, pointer, bytes, "the memory");
}

static tutti_status register_member(void *context, int index) {
    const struct request *request = context;
    tutti_comm *rank = comm_member(request->comm, index);
    void *pointer = request->pointers[index];
    size_t bytes = request->sizes[index];
    tutti_status own_status = bytes > 0 ? resolve(rank->device, &pointer, bytes) : TUTTI_OK;
    return heap_register(rank, (struct heap_request){own_status, what, bytes}, pointer,
                         &request->made->blocks[index]);
}

static tutti_status prepare(struct request *request, int local_ranks) {
    tutti_status status;
    TRY(api_check_callers_memory(request->comm, request->pointers, request->sizes, local_ranks));
    request->made =
        calloc(1, sizeof *request->made + (size_t)local_ranks * sizeof(struct heap_block));
    if (!request->made)
        return error_from_errno("allocate a registration's handle");
    request->made->count = local_ranks;
done:
    return status;
}

tutti_status tutti_registration_create(tutti_comm *comm, void *const *pointers, const size_t *sizes,
                                       int local_ranks, tutti_registration **registration) {
    struct request request = {comm, pointers, sizes, NULL};
    tutti_status status, own_status = API_CLEAR_RESULT(registration, "registration");
    TRY(api_check_healthy(comm, "registration_create"));
    if (own_status == TUTTI_OK)
        own_status = prepare(&request, local_ranks);
    TRY(own_status == TUTTI_OK ? comm_on_members(comm, register_member, &request)
                               : buffer_refuse(comm, own_status, what));
    *registration = request.made;
done:
    if (status != TUTTI_OK)
        tutti_registration_destroy(request.made);
    return status;
}

bool tutti_registration_is_shared(const tutti_registration *registration) {
    return registration && registration->blocks[0].region;
}

void tutti_registration_destroy(tutti_registration *registration) {
    for (int i = 0; registration && i < registration->count; i++)
        heap_release(&registration->blocks[i]);
    free(registration);
}

tutti_status tutti_network_register(tutti_comm *comm, void *pointer, size_t bytes, void **handle) {
    tutti_status status;
    TRY(API_CLEAR_RESULT(handle, "handle"));
    TRY(api_check_comm(comm, "network_register"));
    if (bytes == 0 || !comm->routes.net || !comm->routes.net->transport->register_memory)
        return TUTTI_OK;
    TRY(resolve(comm->device, &pointer, bytes));
    TRY(net_register(comm->routes.net, pointer, bytes, handle));
done:
    return status;
}

tutti_status tutti_network_deregister(tutti_comm *comm, void *handle) {
    tutti_status status = api_check_comm(comm, "network_deregister");
    return status == TUTTI_OK && handle ? net_deregister(comm->routes.net, handle) : status;
}
