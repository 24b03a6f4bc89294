/* Makes, drives and destroys the members of a local communicator, each on a thread of its own. */
#include "core/local.h"

#include <stdlib.h>

static void begin_from(tutti_comm *comm, int first, worker_task *task, void *context) {
    for (int rank = first; rank < comm_member_count(comm); rank++)
        worker_begin(&comm->local[rank].worker, task, context, rank);
}

static tutti_status finish_from(tutti_comm *comm, int first, tutti_status status) {
    for (int rank = first; rank < comm_member_count(comm); rank++) {
        const struct error *result = worker_finish(&comm->local[rank].worker);
        if (status == TUTTI_OK)
            status = error_raise(result);
    }
    return status;
}

tutti_status comm_on_members(tutti_comm *comm, worker_task *task, void *context) {
    begin_from(comm, 1, task, context);
    return finish_from(comm, 1, task(context, 0));
}

struct work_order {
    struct local_rank *ranks;
    member_maker *make;
    void *context;
    void (*destroy)(tutti_comm *member);
};

static tutti_status make_member(void *context, int rank) {
    struct work_order *order = context;
    struct local_rank *member = &order->ranks[rank];
    tutti_status status = order->make(order->context, rank, &member->comm);
    if (status == TUTTI_IN_PROGRESS)
        status = comm_await_creation(member->comm);
    if (status == TUTTI_OK)
        member->comm->worker = &member->worker;
    return status;
}

tutti_status local_create(int size, member_maker *make, void *context, tutti_comm **comm) {
    tutti_comm *all;
    tutti_status status = comm_new(&all);
    if (status != TUTTI_OK)
        return status;
    all->rank = -1;
    all->local = calloc((size_t)size, sizeof *all->local);
    if (!all->local) {
        status = error_from_errno("allocate a communicator");
        comm_free(all);
        return status;
    }
    /* All threads first, so that no rank waits for one that cannot start. */
    for (; all->size < size; all->size++)
        TRY(worker_open(&all->local[all->size].worker));
    struct work_order order = {all->local, make, context, NULL};
    begin_from(all, 0, make_member, &order);
    TRY(finish_from(all, 0, TUTTI_OK));
    atomic_store(&all->creation.status, TUTTI_OK);
    *comm = all;
done:
    if (status != TUTTI_OK)
        local_destroy(all, comm_destroy);
    return status;
}

static tutti_status destroy_member(void *context, int rank) {
    struct work_order *order = context;
    if (order->ranks[rank].comm)
        order->destroy(order->ranks[rank].comm);
    return TUTTI_OK;
}

void local_destroy(tutti_comm *comm, void (*destroy)(tutti_comm *member)) {
    struct work_order order = {comm->local, .destroy = destroy};
    begin_from(comm, 0, destroy_member, &order);
    finish_from(comm, 0, TUTTI_OK);
    for (int rank = 0; rank < comm->size; rank++)
        worker_close(&comm->local[rank].worker);
    free(comm->local);
    comm_free(comm);
}
