/* Processes that share a GPU without MPS take turns on it, so a kernel that spins only keeps its
   peer out for a whole time slice. Their streams wait for bells instead (device/bell.h). */
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/numbers.h"
#include "cuda_ipc.h"
#include "device/host/memfd.h"

/* A stream holds about a thousand operations before it blocks its caller. */
enum { MOST_PAUSES = 255 };

static size_t bells_bytes(int ranks) {
    return round_up((size_t)ranks * BELLS_PER_RANK(ranks) * sizeof(struct bell),
                    (size_t)sysconf(_SC_PAGESIZE));
}

static tutti_status map_bells(struct cuda_ipc *ipc, int descriptor, CUdeviceptr *on_gpu) {
    tutti_status status;
    size_t bytes = bells_bytes(ipc->link.size);
    void *mapped = NULL;
    TRY(memfd_map(descriptor, bytes, &mapped));
    if ((status = CU(MemHostRegister, mapped, bytes, CU_MEMHOSTREGISTER_DEVICEMAP)) != TUTTI_OK) {
        munmap(mapped, bytes);
        return status;
    }
    ipc->host_bells = mapped;
    TRY(CU(MemHostGetDevicePointer, on_gpu, mapped, 0));
done:
    return status;
}

tutti_status turns_open(struct cuda_ipc *ipc, struct hub *hub) {
    tutti_status status;
    int descriptor = -1;
    CUdeviceptr on_gpu = 0;
    TRY(hub_vote(hub, hub->rank == 0 ? memfd_open(bells_bytes(hub->size), &descriptor) : TUTTI_OK));
    TRY(hub_share(hub, 0, &descriptor));
    status = hub_vote(hub, map_bells(ipc, descriptor, &on_gpu));
    if (status == TUTTI_ERR_UNSUPPORTED) {
        log_line(LOG_WARN, "ranks share a GPU without MPS and will be slow: %s",
                 tutti_last_error());
        status = TUTTI_OK;
    } else if (status == TUTTI_OK) {
        ipc->link.bells = (struct bell *)on_gpu;
    }
done:
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

void turns_begin(struct cuda_ipc *ipc) {
    struct abort_page *abort_page = ipc->link.abort_page;
    abort_page->bell_count = BELLS_PER_RANK(ipc->link.size);
    __atomic_store_n(&abort_page->bells, ipc->host_bells + ipc->link.rank * abort_page->bell_count,
                     __ATOMIC_RELEASE);
}

void turns_close(struct cuda_ipc *ipc) {
    if (ipc->host_bells)
        gpu_retire_mapping(cuda_device_of(ipc->device)->gpu, ipc->host_bells,
                           bells_bytes(ipc->link.size));
}

/* The last attempt may not pause. It spins, if the peers have kept it waiting more often than the
   calls' sizes foretold. */
tutti_status turns_launch(const struct submission *submission, CUfunction kernel, CUstream stream) {
    tutti_status status = TUTTI_OK;
    struct cuda_ipc *ipc = submission->ipc;
    struct launch *launch = &ipc->args.launch;
    struct ipc_link *link = &launch->link;
    /* Each job after the first may wait for the launch's other blocks too. */
    size_t pauses = min_size(launch->jobs - (launch->jobs > 0), MOST_PAUSES);
    for (size_t i = 0; i < submission->count && pauses < MOST_PAUSES; i++)
        pauses = min_size(pauses + plan_waits(ipc, &submission->calls[i]), MOST_PAUSES);
    CUdeviceptr bell =
        (CUdeviceptr)&link->bells[link->rank * BELLS_PER_RANK(link->size) + link->bell].rung;
    for (size_t attempt = 0; attempt <= pauses; attempt++) {
        link->resumes = attempt > 0;
        link->may_pause = attempt < pauses;
        if (link->resumes)
            TRY(CU(StreamWaitValue32, stream, bell, 1, CU_STREAM_WAIT_VALUE_AND));
        if (link->may_pause)
            TRY(CU(StreamWriteValue32, stream, bell, 0, CU_STREAM_WRITE_VALUE_DEFAULT));
        TRY(kernel_launch(ipc, kernel, launch->blocks, &ipc->args, stream));
    }
done:
    /* Once an attempt is queued, a failure is no mere refusal. */
    return status != TUTTI_OK && link->resumes ? TUTTI_ERR_BACKEND : status;
}
