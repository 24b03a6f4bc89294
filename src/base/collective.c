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
    [BARRIER] = {.name = "barrier"},
    [SEND] = {"send", .pairwise = true},
    [RECV] = {"recv", .pairwise = true},
};
