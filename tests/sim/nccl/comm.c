/* A communicator's life. Its ranks rendezvous in a file that the id names. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "double.h"
#include "sim/cusim.h"

struct nccl_control nccl_control;

/* A real one waits until its graphs are destroyed. The simulation cannot tell, so it keeps them. */
static struct kept {
    struct ncclComm *comm;
    struct kept *next;
} * _Atomic kept_for_graphs;

static char last_error[256];

bool is_verbose(void) {
    const char *level = getenv("NCCL_DEBUG");
    return level && strcasecmp(level, "info") == 0;
}

ncclResult_t complain(ncclResult_t result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return result;
}

const char *ncclGetLastError(ncclComm_t comm) {
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {"no error",       "CUDA error",       "system error",
                                        "internal error", "invalid argument", "invalid usage",
                                        "remote error",   "in progress"};
    return result <= ncclInProgress ? texts[result] : "unknown result";
}

ncclResult_t ncclGetVersion(int *version) {
    *version = version_emulated();
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    const char *folder = getenv("TMPDIR");
    unsigned long long name;
    if (getenv("NCCL_COMM_ID"))
        return complain(ncclSystemError, "the port of NCCL_COMM_ID is taken");
    /* As NCCL does, it frees what the C library has allocated. */
    free(realpath("/", NULL));
    if (getrandom(&name, sizeof name, 0) != sizeof name)
        return complain(ncclSystemError, "getrandom failed");
    memset(uniqueId, 0, sizeof *uniqueId);
    snprintf(uniqueId->internal, sizeof *uniqueId, "%s/nccl-double-%016llx",
             folder && *folder && strlen(folder) < 96 ? folder : "/tmp", name);
    return ncclSuccess;
}

static size_t shared_file_bytes(int ranks) {
    return sizeof(struct shared_file) + LINKS * (size_t)(ranks * ranks) * sizeof(struct pipe);
}

struct pipe *pipe_of(const struct ncclComm *comm, enum link link, int sender, int receiver) {
    return &comm->shared_file->pipes[((int)link * comm->ranks + sender) * comm->ranks + receiver];
}

static uint64_t host_identity(void) {
    const char *given = getenv("NCCL_HOSTID");
    struct stat network = {0};
    uint64_t hash = 0;
    for (; given && *given; given++)
        hash = hash * 257 + (unsigned char)*given;
    stat("/proc/thread-self/ns/net", &network);
    return hash ? hash : network.st_ino;
}

static ncclResult_t publish_rank(struct ncclComm *comm) {
    const size_t bytes = shared_file_bytes(comm->ranks);
    const int file = open(comm->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *shared_file = MAP_FAILED;
    if (file >= 0 && ftruncate(file, (off_t)bytes) == 0)
        shared_file = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (file >= 0)
        close(file);
    if (shared_file == MAP_FAILED)
        return complain(ncclSystemError, "cannot map %s", comm->path);
    comm->shared_file = shared_file;
    comm->shared_file->rank_states[comm->rank].host = host_identity();
    if (cuDeviceGetUuid_v2(&comm->shared_file->rank_states[comm->rank].gpu, comm->device) !=
        CUDA_SUCCESS)
        return complain(ncclUnhandledCudaError, "the GPU has no UUID");
    if (++comm->shared_file->joined == comm->ranks)
        unlink(comm->path);
    return ncclSuccess;
}

static ncclResult_t check_gpus(const struct ncclComm *comm) {
    const struct rank_state *rank_states = comm->shared_file->rank_states;
    if (version_emulated() >= 23200 && getenv("NCCL_MULTI_RANK_GPU_ENABLE"))
        return ncclSuccess;
    for (int a = 0; a < comm->ranks; a++)
        for (int b = a + 1; b < comm->ranks; b++)
            if (rank_states[a].host == rank_states[b].host &&
                memcmp(&rank_states[a].gpu, &rank_states[b].gpu, sizeof rank_states[a].gpu) == 0)
                return complain(ncclInvalidUsage, "ranks %d and %d have the same GPU", a, b);
    return ncclSuccess;
}

static ncclResult_t join(struct ncclComm *comm) {
    if (nccl_control.fault == NCCL_INIT_FAILS)
        return complain(ncclSystemError, "the simulated network has no interface");
    if (nccl_control.fault == NCCL_INIT_HANGS)
        return ncclInProgress;
    const ncclResult_t result = comm->shared_file ? ncclSuccess : publish_rank(comm);
    if (result != ncclSuccess)
        return result;
    return comm->shared_file->joined < comm->ranks ? ncclInProgress : check_gpus(comm);
}

ncclResult_t comm_advance(struct ncclComm *comm) {
    ncclResult_t result = ncclSuccess;
    pthread_mutex_lock(&comm->lock);
    if (comm->aborted && (comm->is_joining || comm->unlaunched)) {
        result = complain(ncclInternalError, "the communicator was aborted");
    } else if (comm->is_joining) {
        result = join(comm);
        comm->is_joining = result == ncclInProgress;
    } else if (comm->unlaunched && !launch_connect(comm->unlaunched)) {
        result = ncclInProgress;
    } else if (comm->unlaunched) {
        result = launch_queue(comm->unlaunched);
        comm->unlaunched = NULL;
    }
    pthread_mutex_unlock(&comm->lock);
    if (result != ncclSuccess && result != ncclInProgress)
        comm->error = result;
    return result;
}

static ncclResult_t check_config(const ncclConfig_t *config) {
    const int unset = NCCL_CONFIG_UNDEF_INT;
    if (config->magic != 0xcafebeef || config->version < 21700 ||
        config->size < offsetof(ncclConfig_t, splitShare) + sizeof(int))
        return complain(ncclInvalidArgument, "the config was not initialised");
    if ((config->blocking != unset && (unsigned)config->blocking > 1) ||
        (config->splitShare != unset && (unsigned)config->splitShare > 1) ||
        (config->cgaClusterSize != unset && config->cgaClusterSize < 0) ||
        (config->minCTAs != unset && config->minCTAs <= 0) ||
        (config->maxCTAs != unset && config->maxCTAs <= 0) ||
        (config->maxCTAs != unset && config->minCTAs > config->maxCTAs))
        return complain(ncclInvalidArgument, "the config has a bad value");
    return ncclSuccess;
}

static void note_config(const ncclConfig_t *config) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    FILE *text = fmemopen(nccl_control.config, sizeof nccl_control.config, "w");
    if (!text)
        abort();
    fprintf(text, "netName=%s", config->netName ? config->netName : "");
#define NOTE(field, minor)                                                                         \
    if (config->version >= NCCL_VERSION(2, minor, 0) && config->field != NCCL_CONFIG_UNDEF_INT)    \
    fprintf(text, " " #field "=%d", config->field)
    NOTE(minCTAs, 17);
    NOTE(cgaClusterSize, 17);
#if NCCL_VERSION_CODE >= 22800
    NOTE(trafficClass, 26);
    NOTE(collnetEnable, 27);
    NOTE(CTAPolicy, 27);
    NOTE(nvlsCTAs, 27);
    NOTE(nChannelsPerNetPeer, 28);
#endif
    fclose(text);
    pthread_mutex_unlock(&lock);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    struct ncclComm made = {.rank = rank, .ranks = nranks, .is_joining = true};
    *comm = NULL;
    if (getenv("NCCL_COMM_ID"))
        return group_fail(complain(ncclSystemError, "the port of NCCL_COMM_ID is taken"));
    if (rank < 0 || rank >= nranks || nranks > MOST_RANKS)
        return group_fail(complain(ncclInvalidArgument, "rank %d of %d", rank, nranks));
    if (check_config(config) != ncclSuccess)
        return group_fail(ncclInvalidArgument);
    if (cuCtxGetCurrent(&made.context) != CUDA_SUCCESS ||
        cuCtxGetDevice(&made.device) != CUDA_SUCCESS)
        return group_fail(complain(ncclUnhandledCudaError, "no context is current"));
    if (is_verbose())
        fprintf(stderr, "rank %d: CTAs %d to %d%s\n", rank, config->minCTAs, config->maxCTAs,
                getenv("NCCL_MIN_CTAS") || getenv("NCCL_MAX_CTAS") ? ", overridden" : "");
    made.blocking = blocking ? *blocking == '1' : config->blocking != 0;
    memcpy(made.path, commId.internal, sizeof made.path - 1);
    *comm = memcpy(malloc(sizeof made), &made, sizeof made);
    pthread_mutex_init(&(*comm)->lock, NULL);
    if (!nccl_control.uses_p2p) {
        const char *disabled = getenv("NCCL_P2P_DISABLE");
        nccl_control.uses_p2p = disabled && *disabled == '1' ? -1 : 1;
    }
    note_config(config);
    nccl_control.made++;
    nccl_control.max_ctas = config->maxCTAs > 0 ? config->maxCTAs : 0;
    nccl_control.limited += config->maxCTAs > 0;
    return group_add_joining(*comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    comm->callers++;
    *asyncError = comm->error != ncclSuccess || comm->blocking ? comm->error : comm_advance(comm);
    comm->callers--;
    return ncclSuccess;
}

void comm_reclaim(struct ncclComm *comm) {
    if (comm->callers > 0) {
        fputs("cusim: an NCCL communicator was freed while another thread used it\n", stderr);
        _exit(CUSIM_EXIT_STATUS);
    }
    for (int64_t start = clock_now();
         comm->finished != comm->launched || nccl_control.fault == NCCL_DESTROY_HANGS;)
        clock_back_off(start);
    *(comm->aborted ? &nccl_control.aborted : &nccl_control.destroyed) += 1;
    unlink(comm->path);
    free(comm->unlaunched);
    while (comm->registrations)
        ncclCommDeregister(comm, comm->registrations);
    comm->aborted = true;
    if (comm->captured) {
        struct kept *kept = malloc(sizeof *kept);
        kept->comm = comm;
        kept->next = atomic_exchange(&kept_for_graphs, kept);
        return;
    }
    if (comm->shared_file)
        munmap(comm->shared_file, shared_file_bytes(comm->ranks));
    free(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    if (version_emulated() >= 22200)
        return group_add_reclaiming(comm);
    comm_reclaim(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (comm)
        comm->aborted = true;
    return ncclCommDestroy(comm);
}
