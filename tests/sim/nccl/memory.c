/* NCCL's own memory, and the registrations of it. Only transfers notice those. */
#include <stdio.h>
#include <stdlib.h>

#include "double.h"

ncclResult_t ncclMemAlloc(void **ptr, size_t size) {
    CUdeviceptr memory = 0;
    if (cuMemAlloc(&memory, size) != CUDA_SUCCESS)
        return complain(ncclUnhandledCudaError, "cannot allocate %zu bytes", size);
    *ptr = (void *)memory;
    return ncclSuccess;
}

ncclResult_t ncclMemFree(void *ptr) {
    return cuMemFree((CUdeviceptr)ptr) == CUDA_SUCCESS
               ? ncclSuccess
               : complain(ncclUnhandledCudaError, "cannot free %p", ptr);
}

static ncclResult_t note(const char *what, ncclComm_t comm) {
    if (is_verbose())
        fprintf(stderr, "rank %d: %s\n", comm->rank, what);
    return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle) {
    struct registration *made = *handle = malloc(sizeof *made);
    if (!made)
        abort();
    pthread_mutex_lock(&comm->lock);
    *made = (struct registration){buff, size, comm->registrations};
    comm->registrations = made;
    pthread_mutex_unlock(&comm->lock);
    nccl_control.registered++;
    return note("register", comm);
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle) {
    pthread_mutex_lock(&comm->lock);
    struct registration **link = &comm->registrations;
    while (*link && *link != handle)
        link = &(*link)->next;
    const bool is_known = *link;
    if (is_known)
        *link = (*link)->next;
    pthread_mutex_unlock(&comm->lock);
    if (!is_known)
        return complain(ncclInvalidUsage, "%p is no registration", handle);
    free(handle);
    nccl_control.registered--;
    return note("deregister", comm);
}

bool memory_is_registered(const struct ncclComm *comm, const char *data) {
    const struct registration *found = comm->registrations;
    while (found && (uintptr_t)data - (uintptr_t)found->data >= found->bytes)
        found = found->next;
    return found;
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags) {
    *win = buff;
    return note(winFlags == NCCL_WIN_COLL_SYMMETRIC ? "symmetric window" : "window", comm);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
    return note("close window", comm);
}
#endif
