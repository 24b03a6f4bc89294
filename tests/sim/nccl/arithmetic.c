/* NCCL's arithmetic where it differs from Tutti's: its own order, rounding to the type at every
   step, and a float average that first multiplies each input by a rounded 1 / ranks. */
#include <stdlib.h>
#include <string.h>

#include "double.h"
#include "support/reference.h"

/* In the order of NCCL's enumerators. */
static const struct {
    tutti_type type;
    size_t width;
    uint64_t one;
} types[] = {
    {TUTTI_I8, 1, 1},        {TUTTI_U8, 1, 1},           {TUTTI_I32, 4, 1},
    {TUTTI_U32, 4, 1},       {TUTTI_I64, 8, 1},          {TUTTI_U64, 8, 1},
    {TUTTI_F16, 2, 0x3c00},  {TUTTI_F32, 4, 0x3f800000}, {TUTTI_F64, 8, 0x3ff0000000000000},
    {TUTTI_BF16, 2, 0x3f80}, {TUTTI_F8E4M3, 1, 0x38},    {TUTTI_F8E5M2, 1, 0x3c},
};
static const tutti_op ops[] = {TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN, TUTTI_SUM};

size_t width_of(ncclDataType_t type) {
    const unsigned known = version_emulated() >= 22400 ? 12 : 10;
    return (unsigned)type < known ? types[type].width : 0;
}

static uint64_t reciprocal(ncclDataType_t type, int ranks) {
    const uint64_t zero = 0;
    const void *inputs[MOST_RANKS] = {&types[type].one};
    uint64_t result = 0;
    for (int rank = 1; rank < ranks; rank++)
        inputs[rank] = &zero;
    reference_reduce(types[type].type, TUTTI_AVG, &result, inputs, ranks, 1);
    return result;
}

char *arithmetic_prepare(const struct task *task, size_t count, int ranks) {
    const tutti_type type = types[task->type].type;
    const size_t width = width_of(task->type);
    char *input = memcpy(malloc(count * width + 1), task->send, count * width);
    uint64_t scalar = task->scaling.bits;
    if (task->scaling.address)
        memcpy(&scalar, task->scaling.address, width);
    if (task->op == ncclAvg && reference_is_float(type))
        scalar = reciprocal(task->type, ranks);
    else if (!task->scaling.is_used)
        return input;
    reference_scaled_sum(type, input, (const void *[]){input}, &scalar, 1, count);
    return input;
}

void arithmetic_reduce(const struct task *task, char *inputs, int ranks) {
    const tutti_type type = types[task->type].type;
    const size_t bytes = task->count * width_of(task->type);
    const void *each[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        each[rank] = inputs + (size_t)rank * bytes;
    char *result = inputs + (size_t)(ranks - 1) * bytes;
    if (task->op == ncclAvg && !reference_is_float(type))
        reference_reduce(type, TUTTI_AVG, result, each, ranks, task->count);
    else
        for (int rank = ranks - 2; rank >= 0; rank--)
            reference_reduce(type, ops[task->op], result, (const void *[]){result, each[rank]}, 2,
                             task->count);
    memcpy(task->recv, result, bytes);
}
