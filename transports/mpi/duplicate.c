/* Makes private duplicates, and frees each at a moment when MPI may be called. */
#include "duplicate.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

/* Read-locked around MPI calls. The writer is a creation or MPI_Finalize, and must not starve. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct duplicate *kept;
static bool finalized;

tutti_status mpi_check(int result, const char *function) {
    if (result == MPI_SUCCESS)
        return TUTTI_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(result, text, &length);
    return FAIL(TUTTI_ERR_BACKEND, "%s failed: %s", function, text);
}

bool mpi_enter(void) {
    pthread_rwlock_rdlock(&lock);
    if (!finalized)
        return true;
    pthread_rwlock_unlock(&lock);
    return false;
}

void mpi_leave(void) {
    pthread_rwlock_unlock(&lock);
}

tutti_status duplicate_await(struct duplicate *duplicate, MPI_Request *request,
                             int64_t timeout_ms) {
    tutti_status status = TUTTI_OK;
    int finished = 0;
    for (int64_t start = clock_now(); status == TUTTI_OK && !finished; clock_back_off(start))
        status = clock_now() - start > timeout_ms * MILLISECOND
                     ? TUTTI_ERR_TIMEOUT
                     : MPI(Test, request, &finished, MPI_STATUS_IGNORE);
    if (status != TUTTI_OK)
        duplicate->may_have_messages = true;
    return status;
}

tutti_status duplicate_make(struct duplicate *duplicate, MPI_Comm original, int64_t timeout_ms) {
    tutti_status status;
    MPI_Request request;
    int *highest_tag, found = 0;
    /* MPI may store the handle whenever the call completes, so after a timeout this stays. */
    MPI_Comm *made = malloc(sizeof(MPI_Comm));
    if (!made)
        return error_from_errno("allocate an MPI handle");
    status = MPI(Comm_idup, original, made, &request);
    if (status == TUTTI_OK && (status = duplicate_await(duplicate, &request, timeout_ms)))
        return status; /* NOLINT(clang-analyzer-unix.Malloc) */
    TRY(status);
    duplicate->comm = *made;
    TRY(MPI(Comm_set_errhandler, duplicate->comm, MPI_ERRORS_RETURN));
    TRY(MPI(Comm_set_name, duplicate->comm, "tutti"));
    TRY(MPI(Comm_get_attr, MPI_COMM_WORLD, MPI_TAG_UB, &highest_tag, &found));
    duplicate->highest_tag = found ? *highest_tag : INT16_MAX;
done:
    free(made);
    return status;
}

void duplicate_release(void *duplicate) {
    if (atomic_fetch_sub(&((struct duplicate *)duplicate)->holders, 1) == 1)
        free(duplicate);
}

static void free_duplicate(struct duplicate *duplicate) {
    if (duplicate->comm != MPI_COMM_NULL && !duplicate->may_have_messages)
        MPI_Comm_free(&duplicate->comm);
    duplicate->comm = MPI_COMM_NULL;
    duplicate_release(duplicate);
}

static void free_unused(void) {
    for (struct duplicate **link = &kept, *duplicate; (duplicate = *link);) {
        if (duplicate->holders > 1) {
            link = &duplicate->next;
            continue;
        }
        *link = duplicate->next;
        free_duplicate(duplicate);
    }
}

/* Those that are still in use may have messages pending, so they are left to MPI. */
static int on_finalize(MPI_Comm self, int key, void *value, void *extra) {
    pthread_rwlock_wrlock(&lock);
    finalized = true;
    free_unused();
    pthread_rwlock_unlock(&lock);
    return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
static void watch_for_finalize(void) {
    int key;
    if (MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL) != MPI_SUCCESS)
        return;
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
}

void duplicate_hand_over(struct duplicate *duplicate, bool needed) {
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    if (needed)
        pthread_once(&watching, watch_for_finalize);
    pthread_rwlock_wrlock(&lock);
    free_unused();
    if (needed) {
        duplicate->next = kept;
        kept = duplicate;
    } else {
        free_duplicate(duplicate);
    }
    pthread_rwlock_unlock(&lock);
}
