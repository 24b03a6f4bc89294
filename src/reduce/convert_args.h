/* A conversion between the formats of the mixed calls, with a sum on the way. C and the kernels
   read this. */
#ifndef REDUCE_CONVERT_ARGS_H
#define REDUCE_CONVERT_ARGS_H

#include <float.h>

#include <tutti/types.h>

/* A format is TUTTI_F32, TUTTI_F16, TUTTI_BF16, or this: the bytes of all of a share's blocks, and
   then their scales. The order within a block is the device's own. */
#define INT8_BLOCKS TUTTI_I8
enum { INT8_BLOCK = 128 };

/* The first has a finite inverse, and 127 times the second is finite. */
#define INT8_LEAST_SCALE FLT_MIN
#define INT8_LARGEST_SCALE 0x1.020406p+121F
/* Its last place is 1, so adding it rounds, and leaves the integer in the low byte. */
#define INT8_ROUNDER 0x1.8p23F

/* Share s of the output, at to + s * to_stride, is the sum of shares s to s + terms - 1 of the
   input, over `divisor`. The two do not overlap. Blocks lie on 16 bytes, and the rest as they like.
 */
struct convert_args {
    const char *from;
    char *to;
    size_t from_stride, to_stride;
    size_t count; /* of a share's elements, which places its scales */
    size_t total; /* of all output shares, from 1 to 2^31; the last one may be short */
    int terms, divisor;
    tutti_type from_format, to_format;
};

#endif
