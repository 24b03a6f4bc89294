/* Large collectives straight between the ranks' own buffers, as core/zcopy.h describes. A lane
   takes two steps: one swaps the offers, and one tells the peers that it has left their buffers. */
#pragma once

#include "task.cuh"

class Direct : Task {
    static constexpr size_t ROW_BYTES = BLOCK_THREADS * sizeof(uint4);

    static DEVICE const peer_buffers &place_at(int rank) {
        return block_shared<Shared>().workplaces[rank];
    }

    DEVICE uint64_t *access() const {
        return &lane.header(link.rank)->access;
    }

    DEVICE bool is_all_aligned(const zcopy_op &chore) const {
        int rank = Lane::partner();
        bool reads = rank < link.size && range_holds(chore.from, rank, link.size);
        return !__syncthreads_or(reads && !is_aligned(place_at(rank).send, sizeof(uint4)));
    }

    DEVICE void store_result(const zcopy_op &chore, size_t at, uint4 pack) const {
        int available = bytes_at({0, chore.bytes}, at, sizeof pack);
#pragma unroll 1
        for (int i = 0; i < chore.to.count; i++) {
            char *to = place_at(rank_at(chore.to, i)).recv;
            if (flow.reduces || to != place_at(chore.from.first).send)
                store_pack(to + at, pack, available);
        }
    }

    /* The inputs are one rank's, or all ranks' from 0 on. Only the arithmetic is compiled for each
     * type. */
    template <class Known>
    DEVICE void work_through(const zcopy_op &chore, size_t batched_bytes, size_t stride) const {
        /* In flight for each thread, over as many inputs and rows as that takes. The code for every
           type leaves registers for fewer. */
        constexpr int LOADS = Known::any_type ? 4 : 6;
        AnyAccumulator<uint4> sum;
        size_t load_at = part * ROW_BYTES + threadIdx.x * sizeof(uint4), store_at = load_at;
        int loaded = 0, added = 0, inputs = flow.reduces ? link.size : 1;
        auto next_input = [&] {
            const char *address = place_at(chore.from.first + loaded).send + load_at;
            loaded = loaded + 1 < inputs ? loaded + 1 : 0;
            load_at += loaded == 0 ? stride : 0;
            return address;
        };
#pragma unroll 1
        while (load_at < chore.bytes) {
            uint4 batch[LOADS] = {};
            int count = 0;
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                if (load_at < batched_bytes) {
                    /* Faster here than a streaming load, by about 3%. */
                    batch[i] = load_scratch((const uint4 *)next_input());
                    count++;
                }
            if (count == 0) {
                int available = bytes_at({0, chore.bytes}, load_at, sizeof(uint4));
                batch[count++] = load_pack(next_input(), available);
            }
            for_each_input(batch, count, [&](int, uint4 pack) {
                if (Known::reduces && flow.reduces)
                    Known::with_type(flow.type, [&](auto type) {
                        auto typed = sum.as<decltype(type)::value>();
                        typed.add(added, flow.op, pack, scalar_of(added));
                        if (added + 1 == inputs)
                            pack = typed.finish(flow.op, inputs);
                        sum.keep(typed);
                    });
                if (++added < inputs)
                    return;
                store_result(chore, store_at, pack);
                added = 0;
                store_at += stride;
            });
        }
    }

  public:
    DEVICE explicit Direct(const Task &task) : Task(task) {}

    /* Takes the opening step. True if every rank made an offer like this one; Lane::close_access
       then follows. */
    DEVICE bool agree(const zcopy_desc &own) const {
        const part_bases *bases = (const part_bases *)(&own + 1);
        int rank = Lane::partner();
        if (rank < link.size)
            lane.offers(rank)[link.rank] =
                zcopy_desc_for(own, &flow, table, rank, link.rank, link.size);
        lane.exchange(FLAG_OFFER);
        if (lane.stopped)
            return false;
        bool agreed = true, is_refused = rank == link.rank && !access_begin(access());
        if (rank < link.size) {
            zcopy_desc theirs = lane.offers(link.rank)[rank];
            agreed = (rank == link.rank || lane.partner_offered) && zcopy_descs_match(own, theirs);
            block_shared<Shared>().workplaces[rank] =
                zcopy_peer_buffers(&flow, table, bases[rank], theirs, rank, link.rank, link.size);
        }
        if (!__syncthreads_or(!agreed || is_refused))
            return true;
        if (rank == link.rank)
            access_end(access());
        if (is_refused)
            await_failure(link, lane.call);
        lane.stopped = __syncthreads_or(is_refused);
        return false;
    }

    /* `lanes` take part in the job. */
    template <class Known> DEVICE void do_chores(size_t lanes) const {
        int count = zcopy_op_count(&flow, link.rank, link.size);
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            zcopy_op chore =
                zcopy_op_at(&flow, table, (i + (int)part) % count, link.rank, link.size);
            size_t batched_bytes = is_all_aligned(chore) ? chore.bytes & -sizeof(uint4) : 0;
            work_through<Known>(chore, batched_bytes, lanes * ROW_BYTES);
        }
    }
};
