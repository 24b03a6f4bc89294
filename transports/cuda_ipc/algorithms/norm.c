/* Plans the three algorithms of allreduce_rms_norm (norm_task.cuh). */
#include <string.h>

#include "../cuda_ipc.h"
#include "norm_work.h"

enum { WARP = PACK_ROW_BYTES / PACK_BYTES, BLOCK_WARPS = BLOCK_THREADS / WARP };

static struct divisor divisor_of(size_t value) {
    return (struct divisor){(uint32_t)value, (uint32_t)divide_up(1 << DIVISOR_SHIFT, value)};
}

static size_t row_bytes_of(const struct call *call) {
    return call->bytes / call->norm->rows;
}

/* That hold a row, with that many packs in each thread. */
static size_t team_warps(const struct call *call, size_t packs) {
    return divide_up(row_bytes_of(call), packs * PACK_ROW_BYTES);
}

static size_t channel_rows(const struct cuda_ipc *ipc, const struct call *call) {
    return divide_up(call->norm->rows, ipc->comm.channels);
}

/* Whether this rank may use a lone kernel, which counts in 32 bits. */
static bool suits_lone_kernel(const struct call *call) {
    const struct norm_args *norm = call->norm;
    uintptr_t bits = (uintptr_t)call->send | (uintptr_t)norm->residual | (uintptr_t)norm->weight |
                     (uintptr_t)norm->new_residual | (uintptr_t)norm->out |
                     (uintptr_t)norm->fp8_out | row_bytes_of(call);
    return bits % PACK_BYTES == 0 && call->bytes <= INT32_MAX;
}

/* On packets */

struct tiling {
    size_t packs, block_warps; /* with no warps, the rows do not fit */
    bool spreads;
};

/* With a channel's rows in one block, or 0 if they do not fit. */
static size_t whole_warps(const struct cuda_ipc *ipc, const struct call *call, size_t packs) {
    size_t rows = channel_rows(ipc, call), team = team_warps(call, packs);
    return rows <= NORM_TEAMS(BLOCK_WARPS, team) ? rows * team : 0;
}

/* The fewest packs in a thread are fastest, except that a pair has time for two. */
static struct tiling tile_whole(const struct cuda_ipc *ipc, const struct call *call) {
    size_t packs = ipc->comm.size == 2 ? 2 : 1;
    while (packs < NORM_PACKS && whole_warps(ipc, call, packs) == 0)
        packs *= 2;
    return (struct tiling){packs, whole_warps(ipc, call, packs), false};
}

/* One pack in a thread. Spreading costs a trip through L2, which pays only if a block would be full
   otherwise, and then gets much less to do. */
static struct tiling tile_spread(const struct cuda_ipc *ipc, const struct call *call) {
    enum { LEAST_WARPS = 4, LEAST_SAVING = 6 };
    size_t team = team_warps(call, 1), all = call->norm->rows * team,
           whole = whole_warps(ipc, call, 1);
    size_t warps = max_size(divide_up(all, ipc->comm.channels), LEAST_WARPS);
    if (whole > 0 && (whole < BLOCK_WARPS || whole < warps + LEAST_SAVING))
        return (struct tiling){1, whole, false};
    bool fits = team <= WARP && all <= MAX_SPREAD_WARPS && warps <= BLOCK_WARPS;
    return (struct tiling){1, fits ? warps : 0, true};
}

/* A block's puts in one trip grow with the ranks, unless there are two trips. */
static struct tiling tile(const struct cuda_ipc *ipc, const struct call *call,
                          enum algorithm_id algorithm) {
    return algorithm == ALGORITHM_norm_one_shot && ipc->comm.size > 2 ? tile_spread(ipc, call)
                                                                      : tile_whole(ipc, call);
}

static size_t share_threads(const struct cuda_ipc *ipc, struct tiling tiling) {
    size_t threads = max_size(tiling.block_warps, 1) * WARP;
    return round_up(divide_up(threads, (size_t)ipc->comm.size), 2);
}

/* The threads for the flags get a warp of their own, if there is room. */
static size_t threads_for(struct tiling tiling) {
    return min_size(tiling.block_warps + 1, BLOCK_WARPS) * WARP;
}

/* A block cannot pause with its rows in registers, so packets are not for a time-sliced GPU. */
static bool may_use_packets(const struct cuda_ipc *ipc, const struct call *call) {
    return call->norm && ipc->comm.size > 1 && ipc->comm.size <= MAX_PACKET_RANKS &&
           !ipc->tuning.is_time_sliced && call->bytes <= ipc->tuning.one_shot_limit &&
           row_bytes_of(call) % PACK_BYTES == 0;
}

static bool plan_tiling(const struct cuda_ipc *ipc, const struct call *call, struct coll_work *coll,
                        struct tiling tiling) {
    if (tiling.block_warps == 0)
        return false;
    size_t warps = call->norm->rows * team_warps(call, tiling.packs);
    coll->channels = (uint8_t)divide_up(warps, tiling.block_warps);
    coll->threads = (uint16_t)threads_for(tiling);
    coll->variant = (uint8_t)tiling.packs;
    coll->is_aligned = suits_lone_kernel(call);
    return true;
}

/* Its lone kernels are for 2, 4 and 8 ranks. On a shared GPU it was faster on 4 at every size, and
   on 8 at none. */
static bool plan_one_shot(const struct cuda_ipc *ipc, const struct call *call,
                          struct coll_work *coll) {
    int ranks = ipc->comm.size;
    bool is_faster =
        ranks == 2 || (ipc->comm.one_gpu ? ranks == 4 : call->bytes <= ipc->tuning.two_shot_above);
    return may_use_packets(ipc, call) && (ranks & (ranks - 1)) == 0 && is_faster &&
           plan_tiling(ipc, call, coll, tile(ipc, call, ALGORITHM_norm_one_shot));
}

/* A thread sums one pack at most. */
static bool plan_two_shot(const struct cuda_ipc *ipc, const struct call *call,
                          struct coll_work *coll) {
    if (!may_use_packets(ipc, call) || ipc->comm.size == 2)
        return false;
    struct tiling tiling = tile(ipc, call, ALGORITHM_norm_two_shot);
    return tiling.packs <= (size_t)ipc->comm.size &&
           tiling.packs * share_threads(ipc, tiling) <= threads_for(tiling) &&
           plan_tiling(ipc, call, coll, tiling);
}

static size_t pack_tiling(const struct cuda_ipc *ipc, const struct call *call,
                          const struct coll_work *coll, char *args) {
    struct tiling tiling = tile(ipc, call, coll->algorithm);
    struct norm_work work = {.row_bytes = row_bytes_of(call),
                             .team_warps = divisor_of(team_warps(call, tiling.packs)),
                             .packs = (uint32_t)tiling.packs,
                             .block_warps = (uint32_t)tiling.block_warps,
                             .share_threads = divisor_of(share_threads(ipc, tiling)),
                             .exchange = tiling.spreads ? &ipc->header->norm : NULL,
                             .norm = *call->norm};
    memcpy(args, &work, sizeof work);
    return sizeof work;
}

/* Pipelined */

static size_t staged_shares(const struct dev_comm *comm) {
    return comm->size == 2 ? 1 : (size_t)comm->size;
}

/* Pieces are whole rows if one fits: as few pieces as possible, and then as small as possible. */
static bool plan_pipelined(const struct cuda_ipc *ipc, const struct call *call,
                           struct coll_work *coll) {
    const struct dev_comm *comm = &ipc->comm;
    if (!call->norm)
        return false;
    size_t shares = staged_shares(comm), slots = comm->pulls ? shares : 2 * shares - 1;
    size_t room = shares * round_down(comm->staging_bytes / slots, PACK_ROW_BYTES);
    size_t row_bytes = row_bytes_of(call), most = room / row_bytes, rows = channel_rows(ipc, call);
    bool has_whole_rows = most > 0 && row_bytes % PACK_BYTES == 0;
    coll->piece =
        (uint32_t)(has_whole_rows ? divide_up(rows, divide_up(rows, most)) * row_bytes : room);
    coll->channels = (uint8_t)divide_up(call->norm->rows, rows);
    coll->variant = NORM_PACKS;

    coll->is_aligned =
        has_whole_rows && team_warps(call, NORM_PACKS) <= BLOCK_WARPS && suits_lone_kernel(call);
    return true;
}

static size_t pipelined_steps(const struct cuda_ipc *ipc, const struct call *call,
                              const struct coll_work *coll) {
    if (ipc->comm.size == 1)
        return 1;
    return divide_up(channel_rows(ipc, call) * row_bytes_of(call), coll->piece) +
           (ipc->comm.size > 2);
}

static size_t pack_pieces(const struct cuda_ipc *ipc, const struct call *call,
                          const struct coll_work *coll, char *args) {
    const size_t packs = NORM_PACKS;
    struct norm_work work = {.row_bytes = row_bytes_of(call),
                             .team_warps = divisor_of(team_warps(call, packs)),
                             .packs = (uint32_t)packs,
                             .channel_rows = channel_rows(ipc, call),
                             .piece_rows = (uint32_t)(coll->piece / row_bytes_of(call)),
                             .teams = (uint32_t)NORM_TEAMS(BLOCK_WARPS, team_warps(call, packs)),
                             .share = (uint32_t)round_up(
                                 divide_up(coll->piece, staged_shares(&ipc->comm)), PACK_ROW_BYTES),
                             .norm = *call->norm};
    memcpy(args, &work, sizeof work);
    return sizeof work;
}

/* It only chooses between routes, and multicast declines these calls. */
static struct estimate cost(const struct cuda_ipc *ipc, const struct call *call,
                            const struct coll_work *coll) {
    return (struct estimate){plan_microseconds(ipc, 2, 2 * (double)call->bytes), "fused"};
}

/* Three types for 1, 2 and 4 packs. */
static int choose_kernel(const struct coll_work *coll) {
    int type = sum_kernel_for(coll);
    return type < SUM_KERNELS ? coll->variant / 2 * SUM_KERNELS + type : NO_LONE_KERNEL;
}

static const char *name_kernel(enum algorithm_id algorithm, int ranks, int index) {
#define KERNEL_ROW(algorithm, ranks, packs)                                                        \
    {ALGORITHM_norm_##algorithm,                                                                   \
     ranks,                                                                                        \
     packs,                                                                                        \
     {SUM_KERNEL_NAMES("ipc_norm_" #algorithm "_" #ranks "_" #packs)}},
    static const struct {
        enum algorithm_id algorithm;
        int ranks, packs;
        const char *names[SUM_KERNELS];
    } rows[] = {NORM_KERNELS(KERNEL_ROW)};
    int exact = ranks == 2 || ranks == 4 || ranks == 8 ? ranks : 0;
    for (size_t i = 0; i < COUNT_OF(rows) && ranks > 1 && ranks <= MAX_PACKET_RANKS; i++)
        if (rows[i].algorithm == algorithm && rows[i].ranks == exact &&
            rows[i].packs == 1 << index / SUM_KERNELS)
            return rows[i].names[index % SUM_KERNELS];
    return NULL;
}

#define NORM_ALGORITHM(name, ...)                                                                  \
    const struct algorithm norm_##name##_algorithm = {plan_##name,                                 \
                                                      cost,                                        \
                                                      __VA_ARGS__,                                 \
                                                      .choose_kernel = choose_kernel,              \
                                                      .fatbin = cuda_ipc_norm_fatbin,              \
                                                      .name_kernel = name_kernel}
NORM_ALGORITHM(one_shot, NULL, pack_tiling);
NORM_ALGORITHM(two_shot, NULL, pack_tiling);
NORM_ALGORITHM(pipelined, pipelined_steps, pack_pieces);
