/* Keeps a call's blocks off a shared GPU until every rank has reached the call.

   A block that waits for a late peer takes a multiprocessor from that peer's computing, and so
   makes it later still. One small block can wait in their place. That costs a launch, so a rank
   does it only after a pause in its calls, in which it may have queued other work. The ranks need
   not choose alike, since a peer's own call also shows that it has arrived. */
#include "base/clock.h"
#include "base/numbers.h"
#include "cuda_ipc.h"

/* Shorter calls take few blocks. */
#define WIDE_BYTES (256 * KIB)
/* Beside this, one more launch costs about 5%. */
#define PAUSE (50 * MICROSECOND)
/* A pause in a capture says nothing of the replays, so there the call must take that long. */
#define WIDE_BYTES_IN_GRAPH (16 * MIB)
/* After this the call's own waits take over, which can time out and name the late rank. */
#define LONGEST_WAIT (50 * MILLISECOND)

static bool is_wide(const struct cuda_ipc *ipc, size_t bytes) {
    return bytes >= (ipc->device->is_capturing ? WIDE_BYTES_IN_GRAPH : WIDE_BYTES);
}

static bool shares_multiprocessors(const struct dev_comm *comm) {
    return comm->one_gpu && comm->size > 1 && !comm->doorbells;
}

/* Sends and receives must make progress whatever the other ranks do. */
static bool is_wide_collective(const struct submission *submission) {
    size_t bytes = 0;
    for (size_t i = 0; i < submission->count; i++) {
        if (call_is_pairwise(&submission->calls[i]))
            return false;
        bytes += submission->calls[i].bytes;
    }
    return is_wide(submission->ipc, bytes);
}

static tutti_status await_peers(const struct cuda_ipc *ipc, CUstream stream) {
    struct arrival_args args = {ipc->comm, min_size(LONGEST_WAIT, ipc->comm.timeout_ns / 4)};
    return kernel_launch(ipc, ipc->kernels.arrival, 1, (unsigned)ipc->comm.size, &args, stream);
}

tutti_status arrival_await(const struct cuda_ipc *ipc, size_t bytes, CUstream stream) {
    return shares_multiprocessors(&ipc->comm) && is_wide(ipc, bytes) ? await_peers(ipc, stream)
                                                                     : TUTTI_OK;
}

tutti_status arrival_launch(const struct submission *submission, CUstream stream) {
    tutti_status status;
    struct cuda_ipc *ipc = submission->ipc;
    if (!shares_multiprocessors(&ipc->comm) || !is_wide_collective(submission))
        return ipc_launch(submission, 1, stream);
    if (clock_monotonic() - ipc->last_wide_launch > PAUSE)
        TRY(await_peers(ipc, stream));
    TRY(ipc_launch(submission, 1, stream));
    ipc->last_wide_launch = clock_monotonic();
done:
    return status;
}
