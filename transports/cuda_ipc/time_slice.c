/* Processes that share a GPU without MPS are time-sliced, so a kernel that spins only keeps its
   peer off the GPU for a whole slice. Their streams wait for doorbells instead
   (device/doorbell.h). */
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/numbers.h"
#include "cuda_ipc.h"
#include "device/host/memfd.h"

/* A stream holds about a thousand operations before it blocks its caller. */
enum { MAX_PAUSES = 255 };

static size_t doorbells_bytes(int ranks) {
    return round_up((size_t)ranks * DOORBELLS_PER_RANK(ranks) * sizeof(struct doorbell),
                    (size_t)sysconf(_SC_PAGESIZE));
}

static tutti_status map_doorbells(struct cuda_ipc *ipc, int descriptor, CUdeviceptr *on_gpu) {
    tutti_status status;
    size_t bytes = doorbells_bytes(ipc->comm.size);
    void *mapped = NULL;
    TRY(memfd_map(descriptor, bytes, &mapped));
    if ((status = CU(MemHostRegister, mapped, bytes, CU_MEMHOSTREGISTER_DEVICEMAP)) != TUTTI_OK) {
        munmap(mapped, bytes);
        return status;
    }
    ipc->host_doorbells = mapped;
    TRY(CU(MemHostGetDevicePointer, on_gpu, mapped, 0));
done:
    return status;
}

tutti_status time_slice_open(struct cuda_ipc *ipc, struct oob *oob) {
    tutti_status status;
    int descriptor = -1;
    CUdeviceptr on_gpu = 0;
    TRY(oob_node_vote(oob, oob->local_rank == 0
                               ? memfd_open(doorbells_bytes(oob->local_size), &descriptor)
                               : TUTTI_OK));
    TRY(oob_node_share_fd(oob, 0, &descriptor));
    status = oob_node_vote(oob, map_doorbells(ipc, descriptor, &on_gpu));
    if (status == TUTTI_ERR_UNSUPPORTED) {
        log_line(LOG_WARN, "ranks share a GPU without MPS and will be slow: %s",
                 tutti_last_error());
        status = TUTTI_OK;
    } else if (status == TUTTI_OK) {
        ipc->comm.doorbells = (struct doorbell *)on_gpu;
    }
done:
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

void time_slice_begin(struct cuda_ipc *ipc) {
    struct abort_page *abort_page = ipc->comm.abort_page;
    abort_page->doorbell_count = DOORBELLS_PER_RANK(ipc->comm.size);
    __atomic_store_n(&abort_page->doorbells,
                     ipc->host_doorbells + ipc->comm.rank * abort_page->doorbell_count,
                     __ATOMIC_RELEASE);
}

void time_slice_close(struct cuda_ipc *ipc) {
    if (ipc->host_doorbells)
        gpu_retire_mapping(cuda_device_of(ipc->device)->gpu, ipc->host_doorbells,
                           doorbells_bytes(ipc->comm.size));
}

/* Queues one attempt of the kernel for each wait that the calls' sizes predict. The last attempt
   may not pause, so it spins if the peers cause more waits than that. */
tutti_status time_slice_launch(const struct submission *submission, CUfunction kernel,
                               CUstream stream) {
    tutti_status status = TUTTI_OK;
    struct cuda_ipc *ipc = submission->ipc;
    struct launch *launch = &ipc->args.launch;
    struct dev_comm *comm = &launch->comm;
    /* Each collective after the first may wait for the launch's other blocks too. */
    size_t pauses = min_size(launch->colls - (launch->colls > 0), MAX_PAUSES);
    for (size_t i = 0; i < submission->count && pauses < MAX_PAUSES; i++)
        pauses = min_size(pauses + plan_waits(ipc, &submission->calls[i]), MAX_PAUSES);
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
        TRY(kernel_launch(ipc, kernel, launch->blocks, BLOCK_THREADS, &ipc->args, stream));
    }
done:
    /* Once an attempt is queued, an error is fatal. */
    return status != TUTTI_OK && comm->resumes ? TUTTI_ERR_BACKEND : status;
}
