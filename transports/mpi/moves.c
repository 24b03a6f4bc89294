/* Moves bytes with MPI's point-to-point calls. A pending collective could not be cancelled, and
   MPI's reductions are not Tutti's. The library cuts moves far below 2^31 bytes. */
#include "moves.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"

/* After a failure, the time that messages under way get to finish, all together. */
#define GRACE (200 * MILLISECOND)

/* MPI may complete a long send while the last message of its protocol is still queued, and only a
   later MPI call sends that. None may come, so the receiver answers a long move with a receipt.
   Open MPI's protocol over TCP starts just below 64 KiB. */
#define LONG_MOVE_BYTES (63 * KIB)

enum { TAGS = 2 * TUTTI_CHANNELS }; /* each channel has one for data, and one for receipts */

/* A receiver chooses its own tags, so splits need agree on none. */
struct address {
    int rank, first_tag;
};

struct mover {
    struct duplicate *duplicate;
    int rank;
    int64_t end_of_grace;
    struct address addresses[];
};

struct stage {
    MPI_Request request;
    bool is_receipt;
};

_Static_assert(sizeof(struct stage) <= sizeof((tutti_move *)0)->own, "a move holds its stage");

static struct stage *stage_of(tutti_move *move) {
    return (struct stage *)&move->own;
}

static bool stage_sends(tutti_move *move) {
    return move->sends != stage_of(move)->is_receipt;
}

static tutti_status refuse_finalized(tutti_status status) {
    return FAIL(status, "MPI_Finalize has been called, but the communicator needs MPI; finish its "
                        "calls first");
}

static tutti_status take_address(struct duplicate *duplicate, struct address *address) {
    if (!mpi_enter())
        return refuse_finalized(TUTTI_ERR_UNSUPPORTED);
    mpi_leave();
    if (duplicate->comm == MPI_COMM_NULL)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "the parent communicator did not need MPI, and has let go of it; name mpi in "
                    "the parent's transports, or use tutti_comm_create_mpi");
    int tag = duplicate->next_tag;
    do {
        if (tag > duplicate->highest_tag - TAGS)
            return FAIL(TUTTI_ERR_UNSUPPORTED, "so many splits have used up MPI's %d tags",
                        duplicate->highest_tag);
    } while (!atomic_compare_exchange_weak(&duplicate->next_tag, &tag, tag + TAGS));
    *address = (struct address){duplicate->rank, tag};
    return TUTTI_OK;
}

/* A split may run this in the background, so it makes no MPI call. */
static tutti_status open_mover(void *duplicate, const tutti_services *services, void **state) {
    struct address own;
    struct mover *mover = calloc(1, sizeof *mover + (size_t)services->ranks * sizeof own);
    if (!mover)
        return error_from_errno("allocate the MPI transport");
    mover->duplicate = duplicate;
    mover->rank = services->rank;
    *state = mover;
    tutti_status status = take_address(duplicate, &own);
    return status == TUTTI_OK ? services->allgather(services, &own, mover->addresses, sizeof own)
                              : status;
}

/* MPI_Is_thread_main is among the few calls that any thread may make. */
static bool thread_may_call(const struct duplicate *duplicate) {
    int is_main = 1;
    if (duplicate->thread_level < MPI_THREAD_SERIALIZED)
        MPI_Is_thread_main(&is_main);
    return is_main;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): a request outlives the function. */
static tutti_status post(const struct mover *mover, tutti_move *move) {
    MPI_Comm comm = mover->duplicate->comm;
    MPI_Request *request = &stage_of(move)->request;
    bool is_receipt = stage_of(move)->is_receipt, sends = stage_sends(move);
    void *data = is_receipt ? NULL : move->data;
    int peer = mover->addresses[move->peer].rank, bytes = is_receipt ? 0 : (int)move->bytes;
    int tag = mover->addresses[sends ? move->peer : mover->rank].first_tag + 2 * move->channel +
              is_receipt;
    if (!thread_may_call(mover->duplicate))
        return FAIL(TUTTI_ERR_BACKEND, "MPI was started for its main thread alone, and this is "
                                       "another; ask MPI_Init_thread for MPI_THREAD_SERIALIZED");
    return sends ? MPI(Isend, data, bytes, MPI_BYTE, peer, tag, comm, request)
                 : MPI(Irecv, data, bytes, MPI_BYTE, peer, tag, comm, request);
}

static tutti_status start(void *mover, tutti_move *move) {
    stage_of(move)->request = MPI_REQUEST_NULL;
    if (!mpi_enter())
        return refuse_finalized(TUTTI_ERR_BACKEND);
    tutti_status status = post(mover, move);
    mpi_leave();
    if (status != TUTTI_OK)
        stage_of(move)->request = MPI_REQUEST_NULL;
    return status;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static tutti_status advance(void *mover, tutti_move *move) {
    struct stage *stage = stage_of(move);
    int finished = 0;
    if (!mpi_enter())
        return refuse_finalized(TUTTI_ERR_BACKEND);
    tutti_status status = MPI(Test, &stage->request, &finished, MPI_STATUS_IGNORE);
    mpi_leave();
    if (status != TUTTI_OK)
        return status;
    if (finished && !stage->is_receipt && move->bytes >= LONG_MOVE_BYTES) {
        stage->is_receipt = true;
        return (status = start(mover, move)) == TUTTI_OK ? TUTTI_IN_PROGRESS : status;
    }
    return finished ? TUTTI_OK : TUTTI_IN_PROGRESS;
}

/* Only a receive that has met no send can be cancelled. Other moves must finish, or be left. */
static bool end_request(struct mover *mover, MPI_Request *request, bool sends) {
    int64_t start = clock_now();
    int finished = 0;
    if (mover->end_of_grace == 0)
        mover->end_of_grace = start + GRACE;
    if (!sends)
        MPI_Cancel(request);
    while (MPI_Test(request, &finished, MPI_STATUS_IGNORE) == MPI_SUCCESS && !finished &&
           clock_now() < mover->end_of_grace)
        clock_back_off(start);
    if (*request == MPI_REQUEST_NULL)
        return true;
    MPI_Request_free(request);
    return false;
}

static void spoil(void *mover) {
    ((struct mover *)mover)->duplicate->spoilt = true;
}

static bool cancel(void *mover, tutti_move *move) {
    struct stage *stage = stage_of(move);
    spoil(mover);
    if (stage->request == MPI_REQUEST_NULL)
        return true;
    if (!mpi_enter())
        return false;
    bool ended = end_request(mover, &stage->request, stage_sends(move));
    mpi_leave();
    return ended || stage->is_receipt;
}

tutti_transport moves_over(struct duplicate *duplicate) {
    return (tutti_transport){
        TUTTI_TRANSPORT_INIT,
        .flags = duplicate->thread_level < MPI_THREAD_MULTIPLE ? TUTTI_TRANSPORT_CALLING_THREAD : 0,
        .name = "mpi",
        .context = duplicate,
        .release = duplicate_release,
        .open = open_mover,
        .close = free,
        .start = start,
        .advance = advance,
        .cancel = cancel,
        .abort = spoil,
    };
}
