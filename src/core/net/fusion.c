/* Chooses the collectives of a group that a GPU transport may run side by side.

   NCCL needs all ranks to choose alike, and they cannot confer before they launch. So the choice
   rests on the calls, and on an overlap only where every rank of a program has it. The check finds
   the rest, as it does ranks that group differently. */
#include "core/footprint.h"
#include "core/net/compose.h"

/* One side of a rooted call exists only on its root, which alone could see it overlap. */
static bool may_join(const struct call *earlier, const struct call *call) {
    const struct signature *first = &earlier->signature, *second = &call->signature;
    if ((collective_has_root(first->kind) || collective_has_root(second->kind)) &&
        (first->kind != second->kind || first->root == second->root))
        return false;
    return !conflict(footprint_of(earlier), footprint_of(call));
}

static bool may_fuse(const struct net *net, const struct fusion *fusion, const struct call *call) {
    if (fusion->count == MAX_FUSED_CALLS || call->norm || !batch_takes(net, call))
        return false;
    for (size_t i = 0; i < fusion->count; i++)
        if (!may_join(fusion->calls[i], call))
            return false;
    return true;
}

void fusion_find(const struct net *net, const struct call *first, const struct call *end,
                 struct fusion *fusion) {
    fusion->count = 0;
    if (!net->settings->fuse_groups || first + 1 == end)
        return;
    for (const struct call *call = first; call < end; call++) {
        if (call_is_pairwise(call))
            continue;
        if (!may_fuse(net, fusion, call))
            return;
        fusion->calls[fusion->count++] = call;
    }
}
