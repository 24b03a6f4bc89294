/* The roll call on the id's home node, whose porter keeps the registry. */
#include <stdio.h>

#include "base/clock.h"
#include "control/meet/roll_call.h"

/* It turns from the door to its own node's guests this often. */
#define TURN (10 * MILLISECOND)

struct home {
    struct roll_call *roll;
    struct registry registry;
    struct door door;
};

static void note_own_node(struct home *home) {
    struct node_report own;
    roll_call_report(home->roll, &own);
    registry_note(&home->registry, &own);
}

/* A caller that fails here calls again, or is missed. */
static void answer_call(struct home *home, int socket) {
    struct muster *muster = home->roll->muster;
    struct registry *registry = &home->registry;
    struct deadline deadline = {.at = clock_now() + CALL_PATIENCE};
    struct node_report report;
    struct answer answer;
    if (wire_receive(socket, &report, sizeof report, deadline) != TUTTI_OK)
        return;
    if (muster->approach->door.port == 0) {
        tutti_status status = approach_open(muster->approach, muster->settings->interfaces);
        if (status != TUTTI_OK)
            registry_fail(registry, status);
        note_own_node(home);
    }
    registry_answer(registry, &report, &answer);
    if (wire_send(socket, &answer, sizeof answer, deadline) == TUTTI_OK &&
        answer.status == TUTTI_OK)
        wire_send(socket, registry->labels, (size_t)muster->size * sizeof(int), deadline);
}

/* True if every rank has come to this node. */
static bool serve_one_turn(struct home *home) {
    bool has_door = home->door.port != 0;
    int socket = -1;
    if (roll_call_admit(home->roll, has_door ? 0 : TURN) == TUTTI_OK && home->registry.waiting == 0)
        return true;
    note_own_node(home);
    if (!has_door)
        return false;
    tutti_status status = door_admit(&home->door, home->roll->key.secret,
                                     (struct deadline){.at = clock_now() + TURN}, &socket);
    if (status == TUTTI_OK)
        answer_call(home, socket);
    else if (status != TUTTI_IN_PROGRESS)
        registry_fail(&home->registry, status);
    wire_close(&socket);
    return false;
}

static tutti_status time_out(const struct home *home) {
    tutti_status status = registry_miss(&home->registry);
    if (home->roll->obstacle[0])
        return FAIL(status, "%s, and be on this node, since %s", tutti_last_error(),
                    home->roll->obstacle);
    return FAIL(status, "%s, and other nodes must be able to reach port %d of this one",
                tutti_last_error(), home->door.port);
}

static bool is_awaited(const struct home *home) {
    const struct registry *registry = &home->registry;
    bool was_bad_arrival =
        registry->outcome == TUTTI_ERR_MISMATCH || registry->outcome == TUTTI_ERR_UNSUPPORTED;
    return registry->waiting > 0 || (was_bad_arrival && registry->heard < registry->own.size);
}

static tutti_status keep_registry(struct home *home) {
    struct roll_call *roll = home->roll;
    struct registry *registry = &home->registry;
    struct hub *hub = roll->reception.hub;
    for (bool has_warned = false; registry->outcome == TUTTI_IN_PROGRESS;) {
        if (serve_one_turn(home))
            return TUTTI_OK;
        int64_t now = clock_now(), waited = now - roll->start;
        if (!has_warned && waited > warning_time(hub->timeout_ms) &&
            registry->outcome == TUTTI_IN_PROGRESS) {
            registry_warn(registry, waited);
            has_warned = true;
        }
        if (now > roll->deadline.at)
            registry_fail(registry, time_out(home));
    }
    if (registry->outcome != TUTTI_OK && hub->failure == TUTTI_OK)
        hub_break(hub, FAIL(registry->outcome, "%s", registry->reason));
    int64_t end = clock_now() + (registry->outcome == TUTTI_OK ? LINK_PATIENCE : LINGER);
    while (is_awaited(home) && clock_now() < end && !serve_one_turn(home))
        if (registry->outcome == TUTTI_OK && hub->failure != TUTTI_OK)
            break;
    if (hub->failure != TUTTI_OK)
        return FAIL(hub->failure, "%s", hub->reason);
    /* Linking finds and names a node that never came back for its answer. */
    if (registry->layout.nodes > 1) {
        roll->muster->approach->parent = registry_parent_of(registry, roll->muster->rank);
        *roll->muster->layout = registry->layout;
        registry->layout = (struct layout){0};
    }
    return TUTTI_OK;
}

tutti_status roll_call_at_home(struct roll_call *roll) {
    struct home home = {.roll = roll};
    tutti_status status;
    TRY(registry_init(&home.registry, &roll->reception));
    if (!roll->obstacle[0] && door_open(&home.door, roll->home.ports) != TUTTI_OK)
        snprintf(roll->obstacle, sizeof roll->obstacle, "it %s", tutti_last_error());
    TRY(keep_registry(&home));
done:
    door_close(&home.door);
    registry_free(&home.registry);
    return status;
}
