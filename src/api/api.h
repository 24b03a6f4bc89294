/* Checks that several public functions share. */
#ifndef API_API_H
#define API_API_H

#include <tutti/buffer.h>

#include "core/group.h"

/* comm.c. Refuses NULL, and a handle whose creation has not succeeded. `name` is the caller's,
   without "tutti_". */
tutti_status api_check_handle(const tutti_comm *comm, const char *name);
/* Also refuses the handle that drives all ranks. */
tutti_status api_check_comm(const tutti_comm *comm, const char *name);
/* As api_check_handle, and gives the failure of a communicator that has one. */
tutti_status api_check_healthy(tutti_comm *comm, const char *name);

/* Refuses a NULL pointer to a handle, and otherwise clears the handle. */
#define API_CLEAR_RESULT(result, noun)                                                             \
    ((result) ? (*(result) = NULL, TUTTI_OK)                                                       \
              : FAIL(TUTTI_ERR_ARGUMENT, "the pointer that receives the " noun " is NULL"))

/* local.c. tutti_comm_split of the handle that drives all ranks. */
tutti_status api_split_local(tutti_comm *parent, int color, const tutti_config *config,
                             tutti_comm **comm);

/* The same of tutti_comm_shrink, whose list is in `member_states`. */
tutti_status api_shrink_local(tutti_comm *parent, const unsigned char *member_states,
                              const tutti_config *config, tutti_comm **comm);

/* buffer.c. tutti_buffer_create_variable under another name, on a handle that was checked. */
tutti_status api_create_variable(tutti_comm *comm, const char *name, const size_t *counts,
                                 int ranks, tutti_type type, tutti_buffer **buffer);
/* The arrays of an import or a registration. */
tutti_status api_check_callers_memory(const tutti_comm *comm, void *const *pointers,
                                      const size_t *lengths, int local_ranks);

/* op.c. Turns the call's operation into the library's own, with its scalar. */
tutti_status api_check_op(const tutti_comm *comm, struct call *call);

/* Checks the type, the operation, and the root or peer. Inlined, since every call does it. */
static inline tutti_status api_check_signature(const tutti_comm *comm, struct call *call) {
    const struct signature *signature = &call->signature;
    if ((unsigned)signature->type >= TYPE_COUNT)
        return FAIL(TUTTI_ERR_ARGUMENT, "type %d is not a tutti_type", (int)signature->type);
    tutti_status status = api_check_op(comm, call);
    if (status == TUTTI_OK && (signature->root < 0 || signature->root >= comm->size))
        return FAIL(TUTTI_ERR_RANK, "%s %d is outside 0 to %d",
                    call_is_pairwise(call) ? "peer" : "root", signature->root, comm->size - 1);
    return status;
}

/* The caller's arrays for the shares of one buffer. */
struct share_arrays {
    const size_t *counts, *offsets;
};

struct arguments {
    struct signature signature;
    const void *send;
    void *recv;
    tutti_stream stream;
    struct share_arrays send_shares, recv_shares;
    /* Of a buffer call. */
    const struct region *send_region, *recv_region;
    const struct launch_hooks *hooks;
};

/* Gives the outcome of the public call `name`. A refusal gets that name, and cancels an open group.
 */
static inline tutti_status api_finish(const tutti_comm *comm, const char *name,
                                      tutti_status status) {
    if (status == TUTTI_OK)
        return status;
    if (tutti_status_is_fatal(status))
        return group_note(status);
    return group_note(
        FAIL(status, "tutti_%s on rank %d: %s", name, comm->rank, tutti_last_error()));
}

/* collectives.c. Checks one rank's call, and runs it or adds it to the open group. */
tutti_status api_run(tutti_comm *comm, const char *name, const struct arguments *arguments);

/* mixed.c. Refuses all but F32, F16 and BF16. */
tutti_status api_check_summed_type(const char *role, tutti_type type);

/* experts.c. As api_run. `args` holds the caller's arguments. */
tutti_status api_run_alltoallv_device(tutti_comm *comm, const char *name, struct routed_args args,
                                      tutti_stream stream, const struct launch_hooks *hooks);

/* layout.c. Checks the counts and pointers, and fills in the call's lengths. A variable collective
   gets `table`, which has room for two extents per rank. */
tutti_status api_check_layout(const tutti_comm *comm, struct call *call, struct share_arrays send,
                              struct share_arrays recv, struct extent *table);
/* Refuses a pointer that cannot hold `bytes` of that type. `role` names it in the error. */
tutti_status api_check_pointer(const char *role, const void *pointer, size_t bytes,
                               tutti_type type);

#endif
