/* The table of host kernels, which each level overwrites with its own. */
#ifndef REDUCE_TABLE_H
#define REDUCE_TABLE_H

#include "base/types.h"
#include "reduce/reduce.h"

enum { TAIL_BYTES = 16 };

/* The tables have a column for each built-in operation, and one for all scaled sums. */
enum { SCALED_SUM = OP_SCALED_SUM, KERNEL_OP_COUNT };

/* Reduces bytes `begin` to `end` of the inputs, to the start of `out`. SCALED_SUM reads `scalars`,
   and AVG divides by the first. Expects the default floating-point mode; may raise flags. */
typedef void reduce_kernel(void *out, const void *const *inputs, const uint64_t *scalars,
                           int input_count, size_t begin, size_t end);

typedef struct {
    size_t vector_bytes;
    reduce_kernel *vectors[TYPE_COUNT][KERNEL_OP_COUNT]; /* for any number of whole vectors */
    reduce_kernel *tail[TYPE_COUNT][KERNEL_OP_COUNT];    /* for one element up to TAIL_BYTES */
    void (*norm[TYPE_COUNT])(const struct norm_args *args);
    void (*partial)(const struct partial_args *args);
    void (*convert)(const struct convert_args *args);
} reduce_table;

/* Each is compiled for its own level, so it may only be called on a CPU that has it. */
void reduce_install_portable(reduce_table *table);
void reduce_install_neon(reduce_table *table);
void reduce_install_avx2(reduce_table *table);
void reduce_install_avx512(reduce_table *table);

/* Unlike tutti_type_size, this folds to a constant. */
static inline int element_bytes(tutti_type type) {
#define BYTES_ROW(type, name, bytes, ...) [type] = bytes,
    static const unsigned char sizes[TYPE_COUNT] = {ALL_TYPES(BYTES_ROW)};
    return sizes[type];
}

#endif
