/* The host's side of an algorithm for collectives.

   To add one, write NAME.c with its `struct algorithm`, and NAME.cuh with its class
   (coll_task.cuh). List it in ALGORITHMS (args.h) and include it in collectives.cuh, and the batch
   kernels can run it. A call that is launched alone is faster in a kernel of its own (lone.cuh).
 */
#ifndef CUDA_IPC_ALGORITHM_H
#define CUDA_IPC_ALGORITHM_H

#include "../args.h"
#include "base/numbers.h"
#include "core/transport.h"

struct cuda_ipc;

enum { MAX_LONE_KERNELS = 11, NO_LONE_KERNEL = -1 };

struct algorithm {
    /* Sets the piece, may lower the channels, and may change the flow and the threads. False
       declines the call, and must leave `coll` as it was. All ranks must decide alike, so addresses
       play no part. */
    bool (*plan)(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll);
    struct estimate (*cost)(const struct cuda_ipc *ipc, const struct call *call,
                            const struct coll_work *coll);
    /* Optional. How many steps it takes at most, if that is not 1. */
    size_t (*steps)(const struct cuda_ipc *ipc, const struct call *call,
                    const struct coll_work *coll);
    /* Optional. Writes its own arguments, and returns their bytes: a multiple of 8, up to
       MAX_ARGS_BYTES. */
    size_t (*pack_args)(const struct cuda_ipc *ipc, const struct call *call,
                        const struct coll_work *coll, char *args);
    /* The names of its lone kernels, and which of them suits a call. */
    const char *kernels[MAX_LONE_KERNELS];
    int (*choose_kernel)(const struct coll_work *coll);
    const unsigned char *fatbin; /* that holds them */
    /* Optional, if a communicator loads only the kernels for its size. It replaces `kernels`, and
       gives NULL where there is none. */
    const char *(*name_kernel)(enum algorithm_id algorithm, int ranks, int index);
};

#define DECLARE_ALGORITHM(name, Class) extern const struct algorithm name##_algorithm;
ALGORITHMS(DECLARE_ALGORITHM)

extern const struct algorithm *const algorithms[ALGORITHM_COUNT];

extern const unsigned char cuda_ipc_fatbin[], cuda_ipc_norm_fatbin[], cuda_ipc_packet_fatbin[];

#define SUM_KERNEL_NAMES(prefix) prefix "_f32", prefix "_f16", prefix "_bf16"
enum { SUM_KERNELS = 3 };

/* Which of those suits the collective; SUM_KERNELS if none does. */
static inline int sum_kernel_for(const struct coll_work *coll) {
    const struct flow *flow = &coll->flow;
    if (!coll->is_aligned || !flow->reduces || flow->senders.count < 2 ||
        flow->senders.count > COPY_PACKS || (flow->op != TUTTI_SUM && flow->op != TUTTI_AVG))
        return SUM_KERNELS;
    return flow->type == TUTTI_F32    ? 0
           : flow->type == TUTTI_F16  ? 1
           : flow->type == TUTTI_BF16 ? 2
                                      : SUM_KERNELS;
}

static inline bool flow_is_allreduce(const struct flow *flow) {
    return flow->reduces && flow->same_to_all && flow->receivers.count == flow->senders.count;
}

/* Those for packets are compiled for an allreduce on 2, 4 and 8 ranks. */
static inline int packet_kernel_for(const struct coll_work *coll) {
    int ranks = coll->flow.senders.count;
    return flow_is_allreduce(&coll->flow) && (ranks & (ranks - 1)) == 0 ? sum_kernel_for(coll)
                                                                        : SUM_KERNELS;
}

enum { LINE_BYTES = 128 };

static inline size_t largest_packet_piece(size_t rows) {
    return round_down(BLOCK_THREADS * PACK_BYTES / rows, LINE_BYTES);
}

/* plan.c. For an algorithm on packets: spreads `bytes` over the channels, in pieces of which each
   block holds `rows`, at one pack for each thread, and puts `copies`. False if they are too many.
 */
bool plan_packets(const struct cuda_ipc *ipc, struct coll_work *coll, size_t bytes, size_t rows,
                  size_t copies);
/* For the thresholds between algorithms: of a call on all channels that gives each as much. */
size_t plan_full_width_bytes(const struct cuda_ipc *ipc, const struct coll_work *coll);
/* Of `steps`, and of sending `bytes`. */
double plan_microseconds(const struct cuda_ipc *ipc, double steps, double bytes);
struct estimate one_shot_cost(const struct cuda_ipc *ipc, const struct call *call,
                              const struct coll_work *coll);

#endif
