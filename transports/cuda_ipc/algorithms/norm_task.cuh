/* What the algorithms of allreduce_rms_norm share. Only the sums travel: each rank has its own
   residual and weight, and must write both results itself anyway.

   A lone kernel normalises the sums in registers, and needs aligned buffers. A batch kernel
   exchanges the same data, leaves the sums in `out`, and normalises them at its end. */
#pragma once

#include "device/cuda/norm.cuh"
#include "norm_work.h"
#include "reducer.cuh"

struct NormMemory : Operands {
    NormShared norm;
};

DEVICE NormShared &norm_shared() {
    return algorithm_shared<NormMemory>().norm;
}

DEVICE unsigned operator/(unsigned dividend, divisor by) {
    return dividend * by.multiplier >> DIVISOR_SHIFT;
}

DEVICE_COLD void norm_in_memory(const norm_args *args, const char *sums, size_t first, size_t end) {
    __syncthreads();
    norm_rows(*args, sums, norm_shared(), first, end);
}

/* Inlined, these two would take registers from the calls that have no FP8 output. */

template <class Part>
DEVICE_COLD uint32_t largest_of_warp(const norm_args *args, Part part, float factor) {
    uint32_t largest = 0;
    part.find_largest(*args, factor, largest);
    return warp_combine<WARP>(largest, larger_bits);
}

template <class Part>
DEVICE_COLD void write_fp8_row(const norm_args *args, Part part, unsigned row, float factor,
                               uint32_t largest) {
    part.write_fp8(*args, factor, part.write_scale(*args, row, largest));
}

/* One thread's part of a row in a lone kernel, whose call is shorter than 4 GiB. */
template <tutti_type type, int PACKS> struct LonePart : RowPart<type, true> {
    DEVICE LonePart(const norm_work &work, Team team, unsigned row, bool has_row) {
        unsigned row_bytes = (unsigned)work.row_bytes, column = this->column = team.column(PACKS);
        this->offset = row * row_bytes + column;
        this->rest = has_row ? (int)(row_bytes - column) : 0;
    }

    DEVICE Packs<PACKS> load_packs(const char *first, bool is_reused = false) const {
        Packs<PACKS> packs;
#pragma unroll
        for (int i = 0; i < PACKS; i++)
            packs.at[i] = this->load(first, i, is_reused);
        return packs;
    }

    DEVICE Packs<PACKS> load_weights(const norm_args &args) const {
        return load_packs(args.weight + this->column, true);
    }

    DEVICE void write_all(const norm_args &args, const Packs<PACKS> &packs,
                          const Packs<PACKS> &weight, float factor) const {
#pragma unroll
        for (int i = 0; i < PACKS; i++)
            this->write_out(args, i, packs.at[i], weight.at[i], factor);
    }

    /* For the functions that loop while it holds a pack. */
    DEVICE RowPart<type, true> bounded() const {
        return {this->offset, this->column,
                this->rest > 0 ? rest_of((size_t)this->rest, PACKS) : 0};
    }
};

struct NormTask : CollTask {
    const norm_work &work = *(const norm_work *)args;

    DEVICE explicit NormTask(const CollTask &task) : CollTask(task) {}
};
