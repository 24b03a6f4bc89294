/* Collectives whose input, output and messages each have a type of their own. docs/arithmetic.md
   defines their bits. */
#ifndef TUTTI_MIXED_H
#define TUTTI_MIXED_H

#include <tutti/collectives.h>

/* How elements travel. Sums are made in F32, in rank order, and all ranks get the same bits. */
typedef enum tutti_wire {
    /* Nothing is lost. BF16 in and F32 out gives the F32 sum, unrounded. */
    TUTTI_WIRE_EXACT = 0,
    /* Each input is rounded to BF16, and so is the sum of an allreduce. */
    TUTTI_WIRE_BF16,
    /* Likewise, but to 8 bits, in blocks of 128 elements that each have an F32 scale. A block that
       holds an infinity or a NaN arrives as NaN. */
    TUTTI_WIRE_INT8
} tutti_wire;

/* "exact", "bf16" or "int8"; NULL for an unknown value. */
TUTTI_API const char *tutti_wire_name(tutti_wire wire);

/* `count` and the in-place forms are those of the plain calls, but in place both types must have
   one size. Each type is TUTTI_F32, TUTTI_F16 or TUTTI_BF16, and `op` is TUTTI_SUM or TUTTI_AVG.
   Ranks agree on count, types, operation and wire. */
TUTTI_API tutti_status tutti_allreduce_mixed(tutti_comm *comm, const void *send, void *recv,
                                             size_t count, tutti_type send_type,
                                             tutti_type recv_type, tutti_op op, tutti_wire wire,
                                             tutti_stream stream);
TUTTI_API tutti_status tutti_reduce_scatter_mixed(tutti_comm *comm, const void *send, void *recv,
                                                  size_t count, tutti_type send_type,
                                                  tutti_type recv_type, tutti_op op,
                                                  tutti_wire wire, tutti_stream stream);
TUTTI_API tutti_status tutti_allgather_mixed(tutti_comm *comm, const void *send, void *recv,
                                             size_t count, tutti_type send_type,
                                             tutti_type recv_type, tutti_wire wire,
                                             tutti_stream stream);

#endif
