/* Tutti, through its public API. */
#include "backend.h"
#include "quit.h"

static void require(tutti_status status) {
    if (status != TUTTI_OK)
        fail("%s: %s", tutti_status_name(status), tutti_last_error());
}

static void all_reduce(void *comm, const struct call *call) {
    require(tutti_allreduce(comm, call->send, call->recv, call->count, call->type, call->op,
                            device.stream));
}

static void broadcast(void *comm, const struct call *call) {
    require(tutti_broadcast(comm, call->send, call->recv, call->count, call->type, call->root,
                            device.stream));
}

static void gather(void *comm, const struct call *call) {
    require(tutti_gather(comm, call->send, call->recv, call->count, call->type, call->root,
                         device.stream));
}

static void confirm(void *comm) {
    require(tutti_comm_status(comm));
}

static void abort_comm(void *comm) {
    tutti_comm_abort(comm);
}

static void close_comm(void *comm) {
    tutti_comm_destroy(comm);
}

struct backend backend_open_tutti(tutti_comm *comm) {
    return (struct backend){
        .name = "tutti",
        .comm = comm,
        .issue = {[ALL_REDUCE] = all_reduce, [BROADCAST] = broadcast, [GATHER] = gather},
        .close = close_comm,
        .confirm = confirm,
        .abort = abort_comm,
    };
}
