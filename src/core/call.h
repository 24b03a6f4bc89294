/* One plain description of any call. */
#ifndef CORE_CALL_H
#define CORE_CALL_H

#include <tutti/collectives.h>

#include "control/health/call_log.h"
#include "core/memory/region.h"
#include "core/zcopy.h"
#include "device/routed_args.h"
#include "reduce/norm_args.h"

/* Its arguments have been checked. */
struct call {
    struct signature signature;
    size_t bytes; /* of `count` elements, or of the longest variable share */
    /* The bytes from each pointer on that hold all that this rank reads or writes. Where there are
       none, the pointer is NULL. */
    const void *send;
    void *recv;
    size_t send_bytes, recv_bytes;
    const struct extent *table; /* of a variable collective, as flow.h describes */
    struct norm_args *norm;     /* of an allreduce_rms_norm that has rows; `recv` is its `out` */
    struct scalar scalar;       /* of a scaled sum */
    /* Where the buffers lie, if peers have mapped them. A buffer call names them even where this
       rank has no part; for a pointer call the core looks them up. */
    const struct region *send_region, *recv_region;
    const void *unused;    /* what the caller passed for a side that this rank does not touch */
    bool on_buffers;       /* a buffer call */
    bool continues;        /* a phase on the host that has the number of the last one */
    uint32_t later_phases; /* of a composed call: those after its first */
    tutti_stream stream;
    uint64_t hash;
    uint64_t number; /* for errors: of the call that this is a local phase of, or else 0 */
    const struct composer *composer; /* of a composed call: see composed.h */
    const struct signature *whole;   /* of the composed call that this is a phase of */
    struct routed_args *routed;      /* of a routed call, which has no `send` or `recv` */
};

static inline bool call_is_pairwise(const struct call *call) {
    return collectives[call->signature.kind].pairwise;
}

/* How many numbers it takes in the count of collectives. */
static inline size_t call_collectives(const struct call *call) {
    return call_is_pairwise(call) ? 0 : 1 + (size_t)call->later_phases;
}

/* On the host, an allreduce that fits in a core's cache is faster staged wherever its memory lies,
   since the caller then finds the result there. A lower one-shot limit from the user lowers this
   one too. */
static inline bool call_is_staged_on_host(const struct call *call, size_t one_shot_limit) {
    return call->signature.kind == ALLREDUCE && call->bytes <= 1 << 20 &&
           call->bytes <= one_shot_limit;
}

/* The buffers of a call with a `norm`: inputs, and then outputs. */
enum norm_role {
    NORM_SEND,
    NORM_RESIDUAL,
    NORM_WEIGHT,
    NORM_NEW_RESIDUAL,
    NORM_OUT,
    NORM_FP8_OUT,
    NORM_ROW_SCALES,
    NORM_ROLES,
    NORM_FIRST_OUTPUT = NORM_NEW_RESIDUAL
};

struct call_buffer {
    const char *name;
    void **pointer; /* its place in the call */
    size_t bytes;   /* 0 if the call does without it */
    tutti_type type;
};

void call_norm_buffers(const struct call *call, struct call_buffer buffers[NORM_ROLES]);

/* Those of a routed call. Gives their number, of which the first `inputs` are only read. */
enum { MAX_ROUTED_BUFFERS = 10 };
size_t call_routed_buffers(const struct call *call, struct call_buffer buffers[MAX_ROUTED_BUFFERS],
                           size_t *inputs);

/* A call that outlives its public function needs a copy of its table, norm or routing. The second
   function makes that in `room`, and points the call at it. */
size_t call_extra_bytes(const struct call *call, int ranks);
void call_copy_extra(struct call *call, int ranks, void *room);

/* A collective, in one phase. */
static inline struct flow call_lower(const struct call *call, int ranks) {
    const struct signature *signature = &call->signature;
    const struct collective_facts *facts = &collectives[signature->kind];
    struct rank_range all = {0, ranks}, root = {signature->root, 1};
    return (struct flow){.send = call->send,
                         .recv = call->recv,
                         .bytes = call->bytes,
                         .send_stride = facts->send_shares ? call->bytes : 0,
                         .recv_stride = facts->recv_shares ? call->bytes : 0,
                         .senders = facts->from_root ? root : all,
                         .receivers = facts->to_root ? root : all,
                         .type = signature->type,
                         .op = signature->op,
                         .reduces = facts->reduces,
                         .same_to_all = !facts->send_shares,
                         .own_lengths = signature->kind == ALLTOALLV};
}

/* Cuts an allreduce, a reduce or a broadcast into shares, each a multiple of `unit` bytes. */
void flow_cut_into_shares(struct flow *flow, int ranks, size_t unit);

/* False if `rank` cannot run this flow of the call without staging. */
bool call_zcopy_desc(const struct call *call, const struct flow *flow, int rank, int ranks,
                     struct zcopy_desc *desc);

static inline struct part_bases call_bases(const struct call *call, int rank) {
    return (struct part_bases){call->send_region ? call->send_region->parts[rank] : NULL,
                               call->recv_region ? call->recv_region->parts[rank] : NULL};
}

#endif
