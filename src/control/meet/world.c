/* Allgather, broadcast and vote over all ranks. */
#include "control/meet/world.h"

#include <stdlib.h>
#include <string.h>

#include "control/meet/muster.h"

static bool needs_bootstrap(const struct world *world) {
    return world->layout->nodes > 1 && world->relay->tree.links == 0;
}

tutti_status world_break(struct world *world, tutti_status status) {
    if (world->hub.failure == TUTTI_OK)
        hub_break(&world->hub, status);
    if (world->layout->local_rank == 0 && world->relay->on_duty)
        relay_refuse(world->relay, world->subject, status);
    return status;
}

/* `status` is that of the step within the node, whose result `data` is. */
static tutti_status fold_nodes(struct world *world, tutti_status status, fold_function *fold,
                               void *data, size_t bytes) {
    if (world->layout->nodes == 1)
        return status;
    struct exchange exchange = {world->subject,
                                world->subject == SUBJECT_SET_UP ? "set-up" : "a split",
                                hub_deadline(&world->hub)};
    if (status == TUTTI_OK && world->layout->local_rank == 0)
        status = relay_fold(world->relay, exchange, fold, data, bytes);
    if (status == TUTTI_OK)
        status = hub_broadcast(&world->hub, 0, data, bytes);
    return status == TUTTI_OK ? TUTTI_OK : world_break(world, status);
}

/* Each node has zeros wherever another has data. */
static void overlay(void *into, const void *from, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((unsigned char *)into)[i] |= ((const unsigned char *)from)[i];
}

/* No rank is below its place, so going backwards overwrites nothing that is still needed. */
static void move_from_places_to_ranks(const struct layout *layout, char *all, size_t bytes) {
    for (int rank = layout->size - 1; rank >= 0; rank--)
        if (layout->node_of[rank] == layout->node)
            memmove(all + (size_t)rank * bytes, all + (size_t)layout->local_rank_of[rank] * bytes,
                    bytes);
        else
            memset(all + (size_t)rank * bytes, 0, bytes);
}

tutti_status world_allgather(struct world *world, const void *mine, void *all, size_t bytes) {
    if (needs_bootstrap(world))
        return bootstrap_allgather(world->bootstrap, world->hub.timeout_ms, mine, all, bytes);
    tutti_status status = hub_allgather(&world->hub, mine, all, bytes);
    move_from_places_to_ranks(world->layout, all, bytes);
    return fold_nodes(world, status, overlay, all, (size_t)world->layout->size * bytes);
}

static tutti_status broadcast_by_allgather(struct world *world, int root, void *data,
                                           size_t bytes) {
    char *all = calloc((size_t)world->layout->size, bytes);
    if (!all)
        return error_from_errno("allocate a set-up message");
    tutti_status status = world_allgather(world, data, all, bytes);
    memcpy(data, all + (size_t)root * bytes, bytes);
    free(all);
    return status;
}

tutti_status world_broadcast(struct world *world, int root, void *data, size_t bytes) {
    const struct layout *layout = world->layout;
    tutti_status status = TUTTI_OK;
    if (needs_bootstrap(world))
        return broadcast_by_allgather(world, root, data, bytes);
    if (layout->node_of[root] == layout->node)
        status = hub_broadcast(&world->hub, layout->local_rank_of[root], data, bytes);
    else
        memset(data, 0, bytes);
    return fold_nodes(world, status, overlay, data, bytes);
}

tutti_status world_vote(struct world *world, tutti_status mine) {
    struct verdict verdict;
    if (needs_bootstrap(world))
        return bootstrap_vote(world->bootstrap, world->hub.timeout_ms, mine);
    tutti_status status = hub_poll(&world->hub, mine, &verdict);
    status = fold_nodes(world, status, verdict_fold, &verdict, sizeof verdict);
    return status == TUTTI_OK ? verdict_announce(&verdict) : status;
}
