/* Processes that share a GPU without MPS are time-sliced, so a kernel that spins only keeps its
   peer off the GPU for a whole slice. Their streams wait for doorbells instead
   (device/doorbell.h). */
#include "base/log.h"
#include "base/numbers.h"
#include "cuda_ipc.h"

/* A stream holds about a thousand operations before it blocks its caller. */
enum { MAX_PAUSES = 255 };

tutti_status time_slice_open(struct cuda_ipc *ipc, struct oob *oob) {
    size_t bytes = DOORBELLS_PER_RANK(oob->local_size) * sizeof(struct doorbell);
    tutti_status status = pinned_open(&ipc->doorbells, oob, ipc->device, bytes);
    if (status == TUTTI_OK)
        ipc->comm.doorbells = (struct doorbell *)ipc->doorbells.on_gpu;
    if (status != TUTTI_ERR_UNSUPPORTED)
        return status;
    log_line(LOG_WARN, "ranks share a GPU without MPS and will be slow: %s", tutti_last_error());
    return TUTTI_OK;
}

void time_slice_begin(struct cuda_ipc *ipc) {
    struct abort_page *abort_page = ipc->comm.abort_page;
    abort_page->doorbell_count = DOORBELLS_PER_RANK(ipc->comm.size);
    __atomic_store_n(&abort_page->doorbells,
                     (struct doorbell *)ipc->doorbells.on_host +
                         ipc->comm.rank * abort_page->doorbell_count,
                     __ATOMIC_RELEASE);
}

/* Queues one attempt of the kernel for each wait that the calls' sizes predict. The last attempt
   may not pause, so it spins if the peers cause more waits than that. */
tutti_status time_slice_launch(const struct submission *submission, CUfunction kernel,
                               CUstream stream) {
    struct cuda_ipc *ipc = submission->ipc;
    struct launch *launch = &ipc->args.launch;
    /* Each collective after the first may wait for the launch's other blocks too. */
    size_t pauses = min_size(launch->colls - (launch->colls > 0), MAX_PAUSES);
    for (size_t i = 0; i < submission->count && pauses < MAX_PAUSES; i++)
        pauses = min_size(pauses + plan_waits(ipc, &submission->calls[i]), MAX_PAUSES);
    return time_slice_attempts(ipc, kernel, launch->blocks, pauses, &launch->comm, stream);
}

tutti_status time_slice_attempts(const struct cuda_ipc *ipc, CUfunction kernel, unsigned blocks,
                                 size_t pauses, struct dev_comm *comm, CUstream stream) {
    tutti_status status = TUTTI_OK;
    pauses = min_size(pauses, MAX_PAUSES);
    CUdeviceptr doorbell =
        (CUdeviceptr)&comm->doorbells[comm->rank * DOORBELLS_PER_RANK(comm->size) + comm->doorbell]
            .rung;
    for (size_t attempt = 0; attempt <= pauses; attempt++) {
        comm->resumes = attempt > 0;
        comm->may_pause = attempt < pauses;
        if (comm->resumes)
            TRY(CU(StreamWaitValue32, stream, doorbell, 1, CU_STREAM_WAIT_VALUE_AND));
        if (comm->may_pause)
            TRY(CU(StreamWriteValue32, stream, doorbell, 0, CU_STREAM_WRITE_VALUE_DEFAULT));
        TRY(kernel_launch(ipc, kernel, blocks, BLOCK_THREADS, comm, stream));
    }
done:
    /* Once an attempt is queued, an error is fatal. */
    return status != TUTTI_OK && comm->resumes ? TUTTI_ERR_BACKEND : status;
}
