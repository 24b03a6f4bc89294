/* Moves bytes with MPI's point-to-point calls. A pending collective could not be cancelled, and
   MPI's reductions are not Tutti's. The library cuts moves far below 2^31 bytes. */
#include "moves.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

/* MPI may complete a long send while the last message of its protocol is still queued, and only a
   later MPI call sends that. None may come, so the receiver answers a long move with an ack.
   Open MPI's protocol over TCP starts just below 64 KiB. */
#define LONG_MOVE_BYTES (63 * KIB)
/* Pieces stay below that, since its round trips stall a link that is busy both ways. */
#define PIECE_BYTES (62 * KIB)

/* But MPI keeps any number of short sends that come before their receives. So acks also answer some
   of a run of whole pieces, which only a long message has, and its sender waits for those. */
enum { FIRST_ACKED_PIECE = 5, PIECES_PER_ACK = 32, MAX_LATE_ACKS = 2 };

enum content { DATA, ACK, CONTENTS };
enum { TAGS = CONTENTS * TUTTI_CHANNELS };

/* Only its last move waits for all the acks, so that the link stays busy. */
struct move_queue {
    int moves, acks; /* that have not ended */
    unsigned run;    /* of whole pieces */
    MPI_Request oldest_ack;
};

/* A receiver chooses its own tags, so splits need agree on none. */
struct address {
    int rank, first_tag;
};

struct mpi_state {
    struct duplicate *duplicate;
    int rank;
    struct move_queue (*queues)[TUTTI_CHANNELS][2];
    struct address addresses[];
};

_Static_assert(sizeof(MPI_Request) <= sizeof((tutti_move *)0)->own, "a move holds its request");

static MPI_Request *request_of(tutti_move *move) {
    return (MPI_Request *)&move->own;
}

static struct move_queue *queue_of(const struct mpi_state *mpi, const tutti_move *move) {
    return &mpi->queues[move->peer][move->channel][move->sends];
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
static tutti_status open_transport(void *duplicate, const tutti_services *services, void **state) {
    struct address own;
    struct mpi_state *mpi = calloc(1, sizeof *mpi + (size_t)services->ranks * sizeof own);
    *state = mpi;
    if (!mpi || !(mpi->queues = calloc((size_t)services->ranks, sizeof *mpi->queues)))
        return error_from_errno("allocate the MPI transport");
    mpi->duplicate = duplicate;
    mpi->rank = services->rank;
    tutti_status status = take_address(duplicate, &own);
    return status == TUTTI_OK ? services->allgather(services, &own, mpi->addresses, sizeof own)
                              : status;
}

static void close_transport(void *mpi) {
    free(((struct mpi_state *)mpi)->queues);
    free(mpi);
}

/* MPI_Is_thread_main is among the few calls that any thread may make. */
static bool thread_may_call(const struct duplicate *duplicate) {
    int is_main = 1;
    if (duplicate->thread_level < MPI_THREAD_SERIALIZED)
        MPI_Is_thread_main(&is_main);
    return is_main;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): a request outlives the function. */
static tutti_status post(const struct mpi_state *mpi, const tutti_move *move, enum content content,
                         MPI_Request *request) {
    MPI_Comm comm = mpi->duplicate->comm;
    bool sends = content == DATA ? move->sends : !move->sends;
    void *data = content == DATA ? move->data : NULL;
    int peer = mpi->addresses[move->peer].rank, bytes = content == DATA ? (int)move->bytes : 0;
    int tag = mpi->addresses[sends ? move->peer : mpi->rank].first_tag + move->channel * CONTENTS +
              (int)content;
    tutti_status status = sends ? MPI(Isend, data, bytes, MPI_BYTE, peer, tag, comm, request)
                                : MPI(Irecv, data, bytes, MPI_BYTE, peer, tag, comm, request);
    if (status != TUTTI_OK)
        *request = MPI_REQUEST_NULL;
    return status;
}

static tutti_status start(void *state, tutti_move *move) {
    struct mpi_state *mpi = state;
    *request_of(move) = MPI_REQUEST_NULL;
    if (!mpi_enter())
        return refuse_finalized(TUTTI_ERR_BACKEND);
    tutti_status status =
        thread_may_call(mpi->duplicate)
            ? post(mpi, move, DATA, request_of(move))
            : FAIL(TUTTI_ERR_BACKEND, "MPI was started for its main thread alone, and this is "
                                      "another; ask MPI_Init_thread for MPI_THREAD_SERIALIZED");
    mpi_leave();
    queue_of(mpi, move)->moves++;
    return status;
}

static bool is_acked(struct move_queue *queue, const tutti_move *finished) {
    queue->run = finished->bytes == PIECE_BYTES ? queue->run + 1 : 0;
    return finished->bytes >= LONG_MOVE_BYTES || queue->run % PIECES_PER_ACK == FIRST_ACKED_PIECE;
}

static tutti_status advance_data(const struct mpi_state *mpi, tutti_move *move) {
    struct move_queue *queue = queue_of(mpi, move);
    int finished = 0;
    if (*request_of(move) == MPI_REQUEST_NULL)
        return TUTTI_OK;
    tutti_status status = MPI(Test, request_of(move), &finished, MPI_STATUS_IGNORE);
    if (status == TUTTI_OK && finished && is_acked(queue, move) && queue->acks++ == 0)
        return post(mpi, move, ACK, &queue->oldest_ack);
    return status;
}

static tutti_status advance_acks(const struct mpi_state *mpi, const tutti_move *move) {
    struct move_queue *queue = queue_of(mpi, move);
    tutti_status status = TUTTI_OK;
    for (int finished = 1; status == TUTTI_OK && finished && queue->acks > 0;) {
        status = MPI(Test, &queue->oldest_ack, &finished, MPI_STATUS_IGNORE);
        if (status == TUTTI_OK && finished && --queue->acks > 0)
            status = post(mpi, move, ACK, &queue->oldest_ack);
    }
    return status;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static tutti_status advance(void *mpi, tutti_move *move) {
    struct move_queue *queue = queue_of(mpi, move);
    if (!mpi_enter())
        return refuse_finalized(TUTTI_ERR_BACKEND);
    tutti_status status = advance_data(mpi, move);
    if (status == TUTTI_OK)
        status = advance_acks(mpi, move);
    mpi_leave();
    if (status != TUTTI_OK)
        return status;
    if (*request_of(move) != MPI_REQUEST_NULL ||
        queue->acks > (queue->moves == 1 ? 0 : MAX_LATE_ACKS))
        return TUTTI_IN_PROGRESS;
    queue->moves--;
    return TUTTI_OK;
}

/* Only a receive that has met no send can be cancelled. Other moves are left to MPI, with memory
   that the library then keeps. */
static bool end_request(MPI_Request *request, bool sends) {
    int finished = 0;
    if (*request == MPI_REQUEST_NULL)
        return true;
    if (!sends)
        MPI_Cancel(request);
    MPI_Test(request, &finished, MPI_STATUS_IGNORE);
    if (*request == MPI_REQUEST_NULL)
        return true;
    MPI_Request_free(request);
    return false;
}

static void mark_aborted(void *mpi) {
    ((struct mpi_state *)mpi)->duplicate->may_have_messages = true;
}

static bool cancel(void *mpi, tutti_move *move) {
    struct move_queue *queue = queue_of(mpi, move);
    mark_aborted(mpi);
    if (*request_of(move) == MPI_REQUEST_NULL && queue->acks == 0)
        return true;
    if (!mpi_enter())
        return false;
    bool ended = end_request(request_of(move), move->sends);
    if (queue->acks > 0)
        end_request(&queue->oldest_ack, !move->sends);
    queue->acks = 0;
    mpi_leave();
    return ended;
}

tutti_transport mpi_transport_over(struct duplicate *duplicate) {
    return (tutti_transport){
        TUTTI_TRANSPORT_INIT,
        .flags =
            TUTTI_TRANSPORT_SHORT_SENDS |
            (duplicate->thread_level < MPI_THREAD_MULTIPLE ? TUTTI_TRANSPORT_CALLING_THREAD : 0),
        .name = "mpi",
        .context = duplicate,
        .release = duplicate_release,
        .open = open_transport,
        .close = close_transport,
        .start = start,
        .advance = advance,
        .cancel = cancel,
        .abort = mark_aborted,
        .piece_bytes = PIECE_BYTES,
    };
}
