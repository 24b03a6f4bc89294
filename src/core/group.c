/* Groups: records a thread's calls by communicator, and runs them at the outermost end. */
#include "core/group.h"

#include <stdlib.h>

#include <tutti/group.h>

#include "base/fork.h"
#include "core/group_start.h"

struct group {
    int depth;
    tutti_comm *calling, *creating; /* lists, in the order of first use */
    bool refused;
    struct error failure; /* the first refusal, or else the first other failure */
};

static _Thread_local struct group group;

/* For the frequent paths. Otherwise the compiler asks the loader for the address at each use. */
static struct group *own_group(void) {
    struct group *own = &group;
    __asm__("" : "+r"(own));
    return own;
}

bool group_is_open(void) {
    return group.depth > 0;
}

/* With this thread's last error. */
static void keep_outcome(tutti_status status) {
    if (status != TUTTI_OK && group.failure.status == TUTTI_OK)
        group.failure = error_of(status);
}

/* A failed communicator does not hold back the others, whose peers would wait for them. */
tutti_status group_note(tutti_status status) {
    if (status <= TUTTI_IN_PROGRESS || !group_is_open() || group.refused)
        return status;
    if (!tutti_status_is_fatal(status)) {
        group.refused = true;
        group.failure.status = TUTTI_OK;
    }
    keep_outcome(status);
    return status;
}

static void drop_inherited_calls(void) {
    if (group.calling || group.creating)
        group_note(FAIL(TUTTI_ERR_USAGE, "the group " INHERITED));
    group.calling = group.creating = NULL;
}
ON_FORK(drop_inherited_calls)

static tutti_comm **link_to(tutti_comm **list, const tutti_comm *comm) {
    while (*list && *list != comm)
        list = &(*list)->pending.next;
    return list;
}

static void append(tutti_comm **list, tutti_comm *comm) {
    if (comm->pending.listed)
        return;
    comm->pending.listed = true;
    comm->pending.next = NULL;
    *link_to(list, NULL) = comm;
}

static tutti_status run_hook(tutti_comm *comm, size_t index, enum hook_point point) {
    const struct launch_hooks *hooks = &comm->pending.hooks[index];
    return hooks->run ? hooks->run(hooks, point, comm, comm->pending.calls[index].stream)
                      : TUTTI_OK;
}

/* Takes the head off the list, and forgets its calls. */
static tutti_comm *pop(tutti_comm **list) {
    tutti_comm *comm = *list;
    struct pending *pending = &comm->pending;
    for (size_t i = 0; i < pending->count; i++) {
        struct call *call = &pending->calls[i];
        if (call->table || call->norm || call->routed)
            free(call->table  ? (void *)call->table
                 : call->norm ? (void *)call->norm
                              : call->routed);
        run_hook(comm, i, HOOK_RELEASE);
    }
    pending->count = 0;
    pending->listed = false;
    *list = pending->next;
    return comm;
}

/* On one stream, the first rank's call would wait for the second's, which is queued behind it. The
   direct GPU route launches one kernel for both, but a composed call is several. */
static tutti_status check_own_stream(const tutti_comm *comm, const struct call *call) {
    tutti_stream stream = call->stream;
    bool on_host = comm->device->ordinal == TUTTI_HOST;
    if (on_host ? !stream : !comm->routes.net && !comm->routes.composer.local)
        return TUTTI_OK;
    bool always = on_host || comm->routes.net || call->composer;
    for (const tutti_comm *other = group.calling; other; other = other->pending.next)
        if (are_siblings(comm, other) && uses_stream(other, stream) &&
            (always || has_composed_call(other)))
            return FAIL(TUTTI_ERR_USAGE,
                        "rank %d uses the same stream in this group; ranks that share a device "
                        "each need their own",
                        other->rank);
    return TUTTI_OK;
}

static tutti_status make_room(struct pending *pending) {
    if (pending->count < pending->capacity)
        return TUTTI_OK;
    size_t capacity = pending->capacity ? 2 * pending->capacity : 16;
    struct call *calls = reallocarray(pending->calls, capacity, sizeof *calls);
    pending->calls = calls ? calls : pending->calls;
    struct launch_hooks *hooks =
        calls ? reallocarray(pending->hooks, capacity, sizeof *hooks) : NULL;
    if (!hooks)
        return error_from_errno("record a group's call");
    pending->hooks = hooks;
    pending->capacity = capacity;
    return TUTTI_OK;
}

static tutti_status add_call(struct group *own, tutti_comm *comm, const struct call *call,
                             const struct launch_hooks *hooks) {
    tutti_status status;
    struct pending *pending = &comm->pending;
    if (pending->listed && !*link_to(&own->calling, comm))
        return FAIL(TUTTI_ERR_USAGE, "another thread's open group holds calls of this rank");
    TRY(make_room(pending));
    struct call *copy = &pending->calls[pending->count];
    *copy = *call;
    TRY(comm_check(comm, copy));
    TRY(check_own_stream(comm, call));
    size_t extra_bytes = call_extra_bytes(call, comm->size);
    if (extra_bytes > 0) {
        void *room = malloc(extra_bytes);
        if (!room)
            return error_from_errno("record a group's call");
        call_copy_extra(copy, comm->size, room);
    }
    if (hooks)
        pending->hooks[pending->count] = *hooks;
    else
        pending->hooks[pending->count].run = NULL;
    run_hook(comm, pending->count++, HOOK_RETAIN);
    append(&own->calling, comm);
done:
    return status;
}

static bool may_have_started(tutti_status status) {
    return status == TUTTI_OK || tutti_status_is_fatal(status);
}

/* `ran` is the outcome of a call that has started, so this can no longer be a mere refusal. */
static tutti_status status_after_hook(tutti_comm *comm, tutti_status ran,
                                      tutti_status hook_status) {
    return hook_status == TUTTI_OK ? ran : monitor_fail(&comm->monitor, TUTTI_ERR_BACKEND);
}

tutti_status group_run_call(tutti_comm *comm, struct call *call, const struct launch_hooks *hooks) {
    tutti_status status;
    struct group *own = own_group();
    if (own->depth > 0)
        return add_call(own, comm, call, hooks);
    if (!hooks)
        return comm_run(comm, call);
    TRY(comm_status(comm));
    TRY(hooks->run(hooks, HOOK_BEFORE_LAUNCH, comm, call->stream));
    status = comm_run(comm, call);
    if (may_have_started(status))
        status = status_after_hook(comm, status,
                                   hooks->run(hooks, HOOK_AFTER_LAUNCH, comm, call->stream));
done:
    return tutti_status_is_fatal(status) ? monitor_fail(&comm->monitor, status) : status;
}

void group_add_creation(tutti_comm *comm) {
    append(&group.creating, comm);
}

/* A handle that the caller holds learns why; one of negative colour just goes. */
static void drop_creation(tutti_comm **link) {
    tutti_comm *comm = pop(link);
    if (comm->creation.split_number) {
        comm->creation.parent->splits--;
        atomic_fetch_sub(&comm->creation.parent->monitor.log->begun[BLOCKED_IN_SPLIT], 1);
    }
    comm_settle_creation(comm,
                         FAIL(group.failure.status, "its group failed: %s", group.failure.text));
    if (comm->creation.color < 0)
        comm_destroy(comm);
}

bool group_holds(const tutti_comm *comm) {
    const tutti_comm *creation = group.creating;
    while (creation && creation != comm && creation->creation.parent != comm)
        creation = creation->pending.next;
    return creation || *link_to(&group.calling, comm);
}

void group_forget(tutti_comm *comm) {
    workers_trim();
    if (!group_holds(comm))
        return;
    tutti_comm **calling = link_to(&group.calling, comm);
    group_note(FAIL(TUTTI_ERR_USAGE, "a communicator was destroyed while a group held its calls"));
    if (*calling)
        pop(calling);
    while (group.creating)
        drop_creation(&group.creating);
}

/* Leaves on the list only the creations that the group waits for. */
static void start_creations(void) {
    for (tutti_comm **link = &group.creating; *link;) {
        tutti_comm *comm = *link;
        if (comm->settings.nonblocking)
            pop(link);
        else
            link = &comm->pending.next;
        comm_create_in_background(comm);
    }
}

/* Nothing has started yet, so a refusal still stops the whole group. */
static void run_hooks_before_launch(void) {
    for (tutti_comm *comm = group.calling; comm; comm = comm->pending.next)
        for (size_t i = 0; i < comm->pending.count && !group.refused; i++) {
            tutti_status status = run_hook(comm, i, HOOK_BEFORE_LAUNCH);
            group_note(tutti_status_is_fatal(status) ? monitor_fail(&comm->monitor, status)
                                                     : status);
        }
}

static void run_hooks_after_launch(tutti_comm *comm) {
    for (size_t i = 0; i < comm->pending.count && may_have_started(comm->pending.result.status);
         i++) {
        tutti_status status =
            status_after_hook(comm, TUTTI_OK, run_hook(comm, i, HOOK_AFTER_LAUNCH));
        keep_outcome(status);
    }
}

/* One rank's calls may be queued only with another's, so no hook runs before all are. */
static void run_all_calls(bool beside_creations) {
    group_start_calls(group.calling, beside_creations);
    for (tutti_comm *comm = group.calling; comm; comm = comm->pending.next) {
        group_await_calls(comm);
        keep_outcome(error_raise(&comm->pending.result));
    }
    for (tutti_comm *comm = group.calling; comm; comm = comm->pending.next)
        run_hooks_after_launch(comm);
    while (group.calling)
        pop(&group.calling);
}

/* After calls have run, a creation's failure must not read as a refusal, which invites a retry. */
static void await_creations(bool calls_ran) {
    while (group.creating) {
        tutti_comm *comm = pop(&group.creating);
        tutti_status status = comm_await_creation(comm);
        if (status != TUTTI_OK && calls_ran && !tutti_status_is_fatal(status))
            status = FAIL(TUTTI_ERR_ABORTED, "the group's calls ran, but a creation failed: %s",
                          tutti_last_error());
        keep_outcome(status);
        if (comm->creation.color < 0)
            comm_destroy(comm);
    }
}

/* Creations and calls run side by side, since a peer without a group may need either one first. */
static void run_group(void) {
    bool has_calls = group.calling, has_creations = group.creating;
    start_creations();
    run_all_calls(has_creations);
    await_creations(has_calls);
}

/* The usual exchange on the host has one communicator, and no streams or buffers. It needs none of
   the above, which would take as long as its messages. */
static bool is_plain(const struct group *own) {
    const tutti_comm *comm = own->calling;
    if (own->depth != 1 || !comm || comm->pending.next || own->creating ||
        own->failure.status != TUTTI_OK)
        return false;
    for (size_t i = 0; i < comm->pending.count; i++)
        if (comm->pending.hooks[i].run || !comm_runs_on_caller(comm, &comm->pending.calls[i]))
            return false;
    return true;
}

static tutti_status run_plain(struct group *own) {
    tutti_comm *comm = own->calling;
    own->depth = 0;
    tutti_status status = comm_submit_on_caller(comm, comm->pending.calls, comm->pending.count);
    pop(&own->calling);
    return status;
}

tutti_status tutti_group_begin(void) {
    group.depth++;
    return TUTTI_OK;
}

tutti_status tutti_group_end(void) {
    struct group *own = own_group();
    if (is_plain(own))
        return run_plain(own);
    if (group.depth == 0)
        return FAIL(TUTTI_ERR_USAGE, "tutti_group_end has no tutti_group_begin on this thread");
    if (group.depth == 1)
        run_hooks_before_launch();
    if (--group.depth > 0)
        return error_raise(&group.failure);
    if (!group.refused)
        run_group();
    while (group.calling)
        pop(&group.calling);
    while (group.creating)
        drop_creation(&group.creating);
    tutti_status status = error_raise(&group.failure);
    group.failure.status = TUTTI_OK;
    group.refused = false;
    return status;
}

tutti_status tutti_group_cancel(void) {
    if (group.depth == 0)
        return FAIL(TUTTI_ERR_USAGE, "tutti_group_cancel has no tutti_group_begin on this thread");
    struct error earlier = error_save();
    group_note(FAIL(TUTTI_ERR_USAGE, "the group was cancelled"));
    tutti_group_end();
    error_restore(&earlier);
    return TUTTI_OK;
}
