/* Registration. A window is a Tutti registration, which is collective. ncclCommRegister is local,
   so it serves only the NCCL that carries calls between nodes, which learns of windows too. */
#include "window.h"

#include <pthread.h>
#include <stdlib.h>

#include "entry.h"
#include "group.h"
#include "later.h"

struct ncclWindow_vidmem {
    void *address;
    size_t bytes;
    tutti_registration *registration;
    void *on_network;
    bool is_opening, is_closed;
    ncclWindow_t next;
};

/* For the lists and the two flags. A thread that is about to abort may deregister. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* `rank` is NULL once it has been destroyed. */
static void free_list(tutti_comm *rank, ncclWindow_t window) {
    for (ncclWindow_t next; window; window = next) {
        next = window->next;
        if (rank)
            tutti_network_deregister(rank, window->on_network);
        tutti_registration_destroy(window->registration);
        free(window);
    }
}

void windows_free_all(ncclComm_t comm) {
    free_list(NULL, comm->windows);
    comm->windows = NULL;
}

void windows_free_closed(ncclComm_t comm) {
    ncclWindow_t closed = NULL;
    pthread_mutex_lock(&lock);
    comm->has_closed_windows = false;
    for (ncclWindow_t *link = &comm->windows, window; (window = *link);) {
        if (!window->is_closed || window->is_opening) {
            link = &window->next;
            continue;
        }
        *link = window->next;
        window->next = closed;
        closed = window;
    }
    pthread_mutex_unlock(&lock);
    free_list(comm->rank, closed);
}

static void add_device(ncclComm_t comm, void *devices) {
    if (comm->device < 64)
        *(uint64_t *)devices |= UINT64_C(1) << comm->device;
}

/* Ranks of one process share memory only through peer access. Without it, calls are staged. */
static void enable_peer_access(int ordinal) {
    uint64_t devices = 0;
    tutti_device *own, *other;
    handle_for_each(add_device, &devices);
    if (!(devices & (devices - 1)) || tutti_device_open(ordinal, &own) != TUTTI_OK)
        return;
    for (; devices; devices &= devices - 1)
        if (tutti_device_open(__builtin_ctzll(devices), &other) == TUTTI_OK) {
            tutti_device_enable_peer_access(own, other);
            tutti_device_close(other);
        }
    tutti_device_close(own);
}

static ncclResult_t open_window(ncclComm_t comm, void *argument, bool is_cancelled) {
    ncclWindow_t window = argument;
    tutti_status status = TUTTI_OK;
    if (!is_cancelled) {
        enable_peer_access(comm->device);
        status = tutti_registration_create(comm->rank, &window->address, &window->bytes, 1,
                                           &window->registration);
        if (status == TUTTI_OK)
            status = tutti_network_register(comm->rank, window->address, window->bytes,
                                            &window->on_network);
    }
    pthread_mutex_lock(&lock);
    window->is_opening = false;
    if (window->is_closed)
        comm->has_closed_windows = true;
    pthread_mutex_unlock(&lock);
    return result_of(status);
}

static ncclResult_t add_window(ncclComm_t comm, void *address, size_t bytes, ncclWindow_t *made) {
    ncclWindow_t window = malloc(sizeof *window);
    if (!window)
        return FAIL(ncclSystemError, "could not allocate a window");
    ncclResult_t result =
        group_add_job(comm, (struct async_job){.run = open_window, .argument = window});
    if (result != ncclSuccess) {
        free(window);
        return result;
    }
    pthread_mutex_lock(&lock);
    *window = (struct ncclWindow_vidmem){address, bytes, .is_opening = true, .next = comm->windows};
    *made = comm->windows = window;
    pthread_mutex_unlock(&lock);
    return ncclSuccess;
}

/* Tutti needs no symmetry, so the flags do not matter. */
ENTRY(ncclCommWindowRegister, ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
      int winFlags) {
    ncclResult_t result;
    group_begin();
    TRY(REQUIRE(win));
    *win = NULL;
    TRY(handle_enter(comm, READY, __func__));
    result = add_window(comm, buff, size, win);
    handle_leave(comm);
done:
    result = group_end(result);
    if (win && *win && result != ncclSuccess && result != ncclInProgress) {
        pncclCommWindowDeregister(comm, *win);
        *win = NULL;
    }
    return result;
}

/* With the lock. */
static ncclResult_t check_open(ncclComm_t comm, ncclWindow_t wanted, const char *name) {
    for (ncclWindow_t window = comm->windows; window; window = window->next)
        if (window == wanted && !window->is_closed)
            return ncclSuccess;
    return FAIL(ncclInvalidArgument, "%s: %p is not a window of this communicator", name,
                (void *)wanted);
}

LATER_ENTRY(ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t win, void **pointer) {
    static const char name[] = "ncclWinGetUserPtr";
    ncclResult_t result;
    if (!pointer)
        return FAIL(ncclInvalidArgument, "%s: the pointer for the result is NULL", name);
    TRY(handle_retain(comm, REF_QUERY, name));
    pthread_mutex_lock(&lock);
    if ((result = check_open(comm, win, name)) == ncclSuccess)
        *pointer = win->address;
    pthread_mutex_unlock(&lock);
    handle_release(comm, REF_QUERY);
done:
    return result;
}

static ncclResult_t close_window(ncclComm_t comm, ncclWindow_t window, const char *name) {
    pthread_mutex_lock(&lock);
    ncclResult_t result = check_open(comm, window, name);
    if (result == ncclSuccess)
        comm->has_closed_windows = window->is_closed = true;
    pthread_mutex_unlock(&lock);
    return result;
}

/* It never waits: PyTorch deregisters before it aborts a call that hangs. A window that may be in
   use is freed before the rank's next call. */
ENTRY(ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t win) {
    ncclResult_t result = handle_retain(comm, REF_USE, __func__);
    if (result != ncclSuccess)
        return result;
    if (win && (result = close_window(comm, win, __func__)) == ncclSuccess &&
        !handle_has_other_users(comm) && tutti_comm_is_idle(comm->rank))
        windows_free_closed(comm);
    handle_leave(comm);
    return result;
}

/* The communicator stands for a registration that nothing needs. */
ENTRY(ncclCommRegister, ncclComm_t comm, void *buff, size_t size, void **handle) {
    ncclResult_t result;
    TRY(REQUIRE(handle));
    TRY(handle_retain(comm, REF_QUERY, __func__));
    *handle = NULL;
    if (comm->state == STARTING)
        result = handle_await_creation(comm, __func__);
    if (result == ncclSuccess)
        result = result_of(tutti_network_register(comm->rank, buff, size, handle));
    if (result == ncclSuccess && !*handle)
        *handle = comm;
    handle_release(comm, REF_QUERY);
done:
    return result;
}

ENTRY(ncclCommDeregister, ncclComm_t comm, void *handle) {
    ncclResult_t result;
    TRY(handle_retain(comm, REF_QUERY, __func__));
    if (handle && handle != comm)
        result = result_of(tutti_network_deregister(comm->rank, handle));
    handle_release(comm, REF_QUERY);
done:
    return result;
}
