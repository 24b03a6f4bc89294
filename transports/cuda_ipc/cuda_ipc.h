/* The GPU transports of one node. cuda_ipc's kernels store straight into the peers' GPU memory.
   cuda_host runs the same kernels on host memory, and gives large calls to host/copy_engines.c. */
#ifndef CUDA_IPC_CUDA_IPC_H
#define CUDA_IPC_CUDA_IPC_H

#include "algorithms/algorithm.h"
#include "base/nccl_variables.h"
#include "device/cuda/device.h"
#include "pinned.h"

struct sized_kernel {
    CUfunction function;
    size_t work_bytes;
};

enum { MAX_KERNEL_SIZES = 4 };

struct kernels {
    CUfunction lone[ALGORITHM_COUNT][MAX_LONE_KERNELS];
    CUfunction small_group, upload, probe, arrival;
    CUfunction routed[VARIANT_COUNT];
    struct sized_kernel pipes[MAX_KERNEL_SIZES + 1],
        batch[MAX_KERNEL_SIZES + 1]; /* rising, then empty */
    int blocks_per_sm;               /* the fewest of any kernel */
    bool start_early; /* their launch may overlap the end of the stream's last kernel */
};

/* What all ranks know of the GPUs. */
struct topology {
    bool one_gpu;           /* every rank is on the same GPU */
    bool through_host;      /* the scratch is to lie in host memory */
    bool is_time_sliced;    /* processes share a GPU without MPS */
    uint64_t colocated;     /* the ranks of this process on this GPU, this one too */
    int max_blocks;         /* per rank, so that all ranks on a GPU are resident */
    enum distance distance; /* of the furthest two GPUs; from topology_check_links */
};

/* Thresholds and limits, which are the same on all ranks. */
struct tuning {
    size_t one_shot_limit, staged_one_shot_limit;
    size_t two_shot_above;     /* for an allreduce on packets */
    size_t max_blocks;         /* in one launch */
    size_t long_staging_bytes; /* what a long call uses of each staging buffer */
    double step_us, bytes_per_us;
    bool is_time_sliced, through_host, prefetches;
};

struct cuda_ipc {
    const struct settings *settings;
    struct dev_comm comm;
    struct pipe_layout pipe_layout;
    struct tuning tuning;
    struct kernels kernels;
    struct slab slab; /* the scratch; or, if that is `pinned`, only what no peer touches */
    struct pinned pinned, doorbells;
    struct scratch_header *header; /* this rank's, in the slab */
    struct device *device;
    struct colocated_set *colocated; /* NULL unless ranks share this process and GPU */
    bool any_colocated;              /* in any process */
    int64_t last_wide_launch;        /* see arrival.c */
    struct largest_launch args;      /* of the launch being built */
};

/* Calls that one rank submits together. */
struct submission {
    struct cuda_ipc *ipc;
    const struct call *calls;
    size_t count;
};

/* host/copy_engines.c */
extern const struct transport copy_engines_transport;

/* load.c */
tutti_status kernels_load(struct kernels *kernels, struct gpu *gpu, int ranks);
tutti_status kernel_launch(const struct cuda_ipc *ipc, CUfunction kernel, unsigned blocks,
                           unsigned threads, void *args, CUstream stream);

/* topology.c and links.c. All are collective. The last two decline unless the ranks are to use each
   other's GPU memory. */
tutti_status topology_learn(struct topology *topology, const struct services *services,
                            int blocks_per_sm);
tutti_status topology_check_links(struct topology *topology, const struct services *services);
tutti_status topology_prove_writes(const struct cuda_ipc *ipc, struct oob *oob);

/* plan.c. plan_scratch fills in the tuning and the layout in `comm`, and returns the size of the
   scratch. */
size_t plan_scratch(struct cuda_ipc *ipc, const struct topology *topology,
                    const struct services *services);
/* On at most that many channels. A norm must be given all. */
struct coll_work plan_coll(const struct cuda_ipc *ipc, const struct call *call, size_t channels);
/* How often the call waits for its peers, if they keep pace with it. */
size_t plan_waits(const struct cuda_ipc *ipc, const struct call *call);

static inline size_t scratch_header_offset(const struct cuda_ipc *ipc) {
    return ipc->pipe_layout.offset - sizeof(struct scratch_header);
}

/* group_plan.c */
struct group_plan {
    size_t rounds; /* of calls on each channel; 0 if the group is no faster this way */
    size_t bytes;  /* of all the calls */
    uint64_t digest;
};
/* `colls` are the plans that the submission's collectives have alone. */
struct group_plan group_plan_of(const struct submission *submission, const struct coll_work *colls);
size_t group_plan_channels(const struct cuda_ipc *ipc, struct group_plan plan,
                           const struct call *call);

/* batch.c. `work` has room for batch_most_bytes, and is aligned for a coll_work. */
size_t batch_most_bytes(const struct submission *submission);
void batch_pack(const struct submission *submission, struct launch *launch, char *work);

/* submit.c. Launches one kernel for one rank, or for several colocated ranks. */
tutti_status ipc_launch(const struct submission *submissions, int count, CUstream stream);

/* routed.c */
bool ipc_moves_routed(const void *state);
tutti_status ipc_move_routed(void *state, const struct routed_args *args, uint64_t hash,
                             tutti_stream stream);

/* arrival.c. The same for one rank, after a wait for late peers where that pays. */
tutti_status arrival_launch(const struct submission *submission, CUstream stream);
/* Only the wait, for a call of that length which usually follows other work. */
tutti_status arrival_await(const struct cuda_ipc *ipc, size_t bytes, CUstream stream);

/* time_slice.c. time_slice_open is collective. Call time_slice_begin once nothing else can fail.
   time_slice_launch runs the launch in the rank's `args`. */
tutti_status time_slice_open(struct cuda_ipc *ipc, struct oob *oob);
void time_slice_begin(struct cuda_ipc *ipc);
tutti_status time_slice_launch(const struct submission *submission, CUfunction kernel,
                               CUstream stream);
/* For any kernel that may pause. `comm` is the start of its arguments. */
tutti_status time_slice_attempts(const struct cuda_ipc *ipc, CUfunction kernel, unsigned blocks,
                                 size_t pauses, struct dev_comm *comm, CUstream stream);

/* colocated.c. colocated_open is collective. */
tutti_status colocated_open(struct cuda_ipc *ipc, struct oob *oob, uint64_t ranks);
void colocated_close(struct cuda_ipc *ipc);
tutti_status colocated_submit(const struct submission *submission, CUstream stream);

#endif
