/* Cuts a collective's shares into parts, and moves one part of them. */
#pragma once

#include "device/cuda/channel.cuh"
#include "multimem.cuh"

/* A staged part is the channel's piece of an iteration, numbered from 0, or one of these two: the
   bytes before the first aligned pack of a zero-copy share, and those after its last. */
constexpr int HEAD = -1, TAIL = -2;

enum StagingKind { INPUTS, RESULTS };

/* Extents are in a buffer that holds all shares. */
DEVICE extent share_of(const coll_work &coll, int share) {
    return extent_part({0, coll.whole_bytes}, share * coll.share_bytes, coll.share_bytes);
}

DEVICE extent body_of(const coll_work &coll, extent share) {
    size_t start = (coll.reduces ? coll.locations.send : coll.locations.recv).offset + share.offset;
    extent body = extent_part(share, -start % PACK_BYTES, share.bytes);
    return {body.offset, body.bytes - body.bytes % PACK_BYTES};
}

DEVICE extent part_of(const coll_work &coll, extent share, int part) {
    if (part >= 0)
        return extent_part(share, ((size_t)part * gridDim.x + blockIdx.x) * coll.piece, coll.piece);
    extent body = body_of(coll, share);
    size_t head = body.offset - share.offset;
    return part == HEAD ? extent{share.offset, head}
                        : extent_part(share, head + body.bytes, PACK_BYTES);
}

/* The part's offset in the scratch, in the staging buffer at the offset `buffer`. */
DEVICE size_t slot_of(const coll_work &coll, StagingKind staging, size_t buffer, int share,
                      int part) {
    return buffer + staging * (coll.comm.staging_bytes / 2) + (size_t)share * coll.piece +
           (part == TAIL ? PACK_BYTES : 0);
}

/* The offsets of the staging buffer that this step writes, and of the one that it reads. */
struct Buffers {
    size_t written, read;

    DEVICE Buffers(const coll_work &coll, const Channel &channel) {
        size_t first = (size_t)(channel.staging(0) - coll.comm.scratch);
        written = first + channel.written_staging();
        read = first + channel.read_staging();
    }
};

/* Copies that part of every share from send to the inputs, or from the results to recv. */
template <StagingKind staging>
DEVICE_COLD void copy_part(const coll_work &coll, int part, Buffers buffers) {
    char *scratch = scratch_of(coll.comm, coll.comm.rank);
    size_t buffer = staging == INPUTS ? buffers.written : buffers.read;
    unsigned runs = (unsigned)coll.shares * (part >= 0 ? coll.piece / RUN_BYTES : 1);
#pragma unroll 1
    for (unsigned run = threadIdx.x / WARP; run < runs; run += BLOCK_THREADS / WARP) {
        int share = (int)(run % (unsigned)coll.shares);
        size_t at = run / (unsigned)coll.shares * RUN_BYTES;
        extent whole = share_of(coll, share);
        extent taken = extent_part(part_of(coll, whole, part), at, RUN_BYTES);
        char *slot = scratch + slot_of(coll, staging, buffer, share, part) + at;
        if (staging == INPUTS)
            warp_copy<RUN_PACKS>(slot, SCRATCH, coll.send + taken.offset, USER_MEMORY,
                                 (int)taken.bytes);
        else if (coll.reduces || share != coll.own_share || coll.send != coll.recv + whole.offset)
            warp_copy<RUN_PACKS>(coll.recv + taken.offset, USER_MEMORY, slot, SCRATCH,
                                 (int)taken.bytes);
    }
}

/* `source` and `target` are bound memory for `taken`, each used only if the switch touches that
   side. */
DEVICE void multimem_extent(const coll_work &coll, extent taken, const bound_address &source,
                            size_t source_at, const bound_address &target, size_t target_at) {
    size_t within = taken.offset - share_of(coll, coll.own_share).offset;
    if (taken.bytes > 0)
        move_chunk_through_switch(
            coll, {coll.broadcasts ? target.multicast + target_at : coll.recv + within,
                   coll.reduces ? source.multicast + source_at : coll.send + within, taken.bytes,
                   source.first + source_at, source.stride});
}

/* From the inputs of the step before, to the results of this one. */
DEVICE void multimem_part(const coll_work &coll, int part, Buffers buffers) {
    if (coll.own_share != NO_SHARE)
        multimem_extent(coll, part_of(coll, share_of(coll, coll.own_share), part), coll.scratch,
                        slot_of(coll, INPUTS, buffers.read, coll.own_share, part), coll.scratch,
                        slot_of(coll, RESULTS, buffers.written, coll.own_share, part));
}

/* The channel's span of the own share's body, between the callers' buffers. */
DEVICE void multimem_body(const coll_work &coll) {
    if (coll.own_share == NO_SHARE)
        return;
    extent body = body_of(coll, share_of(coll, coll.own_share));
    size_t span = (body.bytes / gridDim.x / RUN_BYTES + 1) * RUN_BYTES;
    extent taken = extent_part(body, blockIdx.x * span, span);
    multimem_extent(coll, taken, coll.bound_send, taken.offset, coll.bound_recv, taken.offset);
}
