/* The word that a rank posts to end a step: the call's hash above the low bits of the step number.

   Steps alternate between two flags, and no rank leaves a step before all have posted it. So a flag
   is either from this step or from two steps ago, and a few bits of the step number tell them apart
   however often it wraps around. */
#ifndef DEVICE_FLAG_H
#define DEVICE_FLAG_H

#include <stdint.h>

#define FLAG_HASH_SHIFT 8
#define FLAG_STEP_MASK UINT64_C(0x7f)
/* The step carries a zero-copy descriptor (core/zcopy.h) in place of the call's first data. */
#define FLAG_ZCOPY UINT64_C(0x80)

/* Added to the step of a flag that only offers it, which other waits then take for an old one. */
#define FLAG_OFFER_STEPS 64

/* Counting starts just below the wrap-around, so that every run exercises it. The first two
   steps must not look like zeroed memory. */
#define FLAG_FIRST_STEP (UINT32_MAX - 15)

#define FLAG_OF(hash, step) ((hash) << FLAG_HASH_SHIFT | ((step)&FLAG_STEP_MASK))
#define FLAG_HASH(flag) ((flag) >> FLAG_HASH_SHIFT)
#define FLAG_SAME_STEP(a, b) ((((a) ^ (b)) & FLAG_STEP_MASK) == 0)

#endif
