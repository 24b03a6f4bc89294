/* The cuda_ipc transport: kernels that store straight into the peers' GPU memory, on one node. */
#ifndef CUDA_IPC_CUDA_IPC_H
#define CUDA_IPC_CUDA_IPC_H

#include "args.h"
#include "core/transport.h"
#include "device/cuda/device.h"

struct sized_kernel {
    CUfunction function;
    size_t work_bytes;
};

enum { MOST_KERNEL_SIZES = 4 };

struct kernels {
    CUfunction sum[TYPE_COUNT][LONE_KINDS], move[LONE_KINDS]; /* only some types have sums */
    CUfunction job, upload, probe;
    struct sized_kernel pipes[MOST_KERNEL_SIZES + 1],
        batch[MOST_KERNEL_SIZES + 1]; /* rising, then empty */
    int blocks_per_sm;                /* the fewest of any kernel */
    bool start_early; /* their launch may overlap the end of the stream's last kernel */
};

/* What all ranks know of the GPUs. */
struct topology {
    bool one_gpu;        /* every rank is on the same GPU */
    bool takes_turns;    /* processes share a GPU without MPS */
    uint64_t housemates; /* the ranks of this process on this GPU, this one too */
    int max_blocks;      /* that each rank can run without keeping a peer off its GPU */
};

/* What all ranks choose alike, beside the link's layout. */
struct tuning {
    size_t one_shot_limit, staged_one_shot_limit;
    size_t max_blocks; /* in one launch */
    double step_us, bytes_per_us;
};

struct cuda_ipc {
    struct ipc_link link;
    struct tuning tuning;
    struct kernels kernels;
    struct slab slab;
    struct device *device;
    struct bell *host_bells;
    struct household *household; /* NULL if no other rank shares this process and GPU */
    struct largest_launch args;  /* of the launch being built */
};

/* Calls that one rank submits together. */
struct submission {
    struct cuda_ipc *ipc;
    const struct call *calls;
    size_t count;
};

/* load.c */
tutti_status kernels_load(struct kernels *kernels, struct gpu *gpu);
tutti_status kernel_launch(const struct cuda_ipc *ipc, CUfunction kernel, unsigned blocks,
                           void *args, CUstream stream);

/* topology.c. Both are collective, and decline if a rank cannot write to a peer's GPU. */
tutti_status topology_learn(struct topology *topology, const struct services *services,
                            int blocks_per_sm);
tutti_status topology_prove_writes(const struct cuda_ipc *ipc, struct hub *hub);

/* plan.c. plan_scratch fills the tuning and the link's layout, and gives the bytes of scratch. */
size_t plan_scratch(struct cuda_ipc *ipc, const struct topology *topology,
                    const struct settings *settings);
struct job plan_job(const struct cuda_ipc *ipc, const struct call *call);
/* How often the call waits for its peers, if they keep pace with it. */
size_t plan_waits(const struct cuda_ipc *ipc, const struct call *call);

/* Every receiver reduces the whole buffer. That cannot be done in the peers' buffers, which they
   may be writing in place. */
static inline bool job_is_staged_one_shot(const struct job *job) {
    return !job->one_shot && job->flow.reduces && job->flow.same_to_all;
}

/* batch.c. `work` has room for batch_bytes. */
size_t batch_bytes(const struct submission *submission);
void batch_pack(const struct submission *submission, struct launch *launch, char *work);

/* submit.c. One kernel for the submissions of one rank, or of several in one household. */
tutti_status ipc_launch(const struct submission *submissions, int count, CUstream stream);

/* turns.c. turns_open is collective; turns_begin follows once nothing else can fail. turns_launch
   runs the launch in the rank's `args`. */
tutti_status turns_open(struct cuda_ipc *ipc, struct hub *hub);
void turns_begin(struct cuda_ipc *ipc);
void turns_close(struct cuda_ipc *ipc);
tutti_status turns_launch(const struct submission *submission, CUfunction kernel, CUstream stream);

/* household.c. household_open is collective. */
tutti_status household_open(struct cuda_ipc *ipc, struct hub *hub, uint64_t ranks);
void household_close(struct cuda_ipc *ipc);
tutti_status household_submit(const struct submission *submission, CUstream stream);

#endif
