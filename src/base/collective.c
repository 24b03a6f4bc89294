/* The one table of calls. */
#include "base/collective.h"

const struct collective_facts collectives[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {"allreduce", .reduces = true},
    [REDUCE] = {"reduce", .reduces = true, .to_root = true},
    [REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .send_shares = true},
    [BROADCAST] = {"broadcast", .from_root = true},
    [GATHER] = {"gather", .to_root = true, .recv_shares = true},
    [SCATTER] = {"scatter", .from_root = true, .send_shares = true},
    [ALLGATHER] = {"allgather", .recv_shares = true},
    [ALLTOALL] = {"alltoall", .send_shares = true, .recv_shares = true},
    [GATHERV] = {"gatherv", .to_root = true, .recv_shares = true, .variable = true},
    [SCATTERV] = {"scatterv", .from_root = true, .send_shares = true, .variable = true},
    [ALLGATHERV] = {"allgatherv", .recv_shares = true, .variable = true},
    [REDUCE_SCATTERV] = {"reduce_scatterv", .reduces = true, .send_shares = true, .variable = true},
    [ALLTOALLV] = {"alltoallv", .send_shares = true, .recv_shares = true, .variable = true},
    [ALLREDUCE_RMS_NORM] = {"allreduce_rms_norm", .reduces = true},
    [ALLREDUCE_MIXED] = {"allreduce_mixed", .reduces = true, .mixed = true},
    [REDUCE_SCATTER_MIXED] = {"reduce_scatter_mixed", .reduces = true, .send_shares = true,
                              .mixed = true},
    [ALLGATHER_MIXED] = {"allgather_mixed", .recv_shares = true, .mixed = true},
    [DISPATCH] = {"dispatch", .routed = true},
    [COMBINE] = {"combine", .routed = true},
    [ALLTOALLV_DEVICE] = {"alltoallv_device", .routed = true},
    [BARRIER] = {.name = "barrier"},
    [SEND] = {"send", .pairwise = true},
    [RECV] = {"recv", .pairwise = true},
};

struct phrase collective_shape(collective kind, size_t count, size_t width, tutti_type type) {
    const char *name = tutti_type_name(type);
    if (kind == ALLREDUCE_RMS_NORM && width > 0)
        return phrase_of("%zu x %zu x %s", count / width, width, name);
    if (kind == DISPATCH || kind == COMBINE)
        return phrase_of("rows of %zu x %s", count, name);
    if (kind == ALLTOALLV || kind == ALLTOALLV_DEVICE || kind == BARRIER)
        return phrase_of("%s", kind == BARRIER ? "" : name);
    return phrase_of("%zu x %s", count, name);
}
