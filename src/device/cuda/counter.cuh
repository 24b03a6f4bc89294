/* A counter that all of a launch's blocks raise together. */
#pragma once

#include "device/cuda/ptx.cuh"

/* The value is in the high bits, and rises by `amount`. Block 0 adds that, less one for each other
   block, and the others add one each. So the low bits return to zero, and each block can tell from
   the word that it saw what the value was before. */
class JointCounter {
    static constexpr int LOW_BITS = 16;
    uint64_t *word;

  public:
    DEVICE explicit JointCounter(uint64_t *word) : word(word) {}

    DEVICE uint64_t raise(unsigned amount, unsigned blocks, unsigned block = blockIdx.x) const {
        uint64_t seen =
            add_to_counter(word, block == 0 ? ((uint64_t)amount << LOW_BITS) - (blocks - 1) : 1);
        bool after_block_0 = seen >> (LOW_BITS - 1) & 1;
        return (seen >> LOW_BITS) - (after_block_0 ? amount - 1 : 0);
    }

    DEVICE uint64_t value() const {
        return load_flag_acquire(word) >> LOW_BITS;
    }
};
