/* What making a communicator from an id shares with making one from a parent. */
#ifndef DROP_IN_CREATE_H
#define DROP_IN_CREATE_H

#include "group.h"

/* Call it in a group. The new handle owns `rank`; on failure `rank` is destroyed. `rank` is NULL if
   a job will create it. */
ncclResult_t create_handle(tutti_comm *rank, const struct options *options, int device,
                           ncclComm_t *made);

/* Ends the group of a creation. If it has failed, the program gets no handles. */
ncclResult_t create_end(ncclResult_t result, ncclComm_t *made, int count);

/* ncclCommInitRankScalable, with the caller's `name` in its errors. */
ncclResult_t create_rank(ncclComm_t *comm, int size, int index, const ncclUniqueId *ids,
                         int id_count, const ncclConfig_t *config, const char *name);

/* split.c. The start and the end of making a child, in a group. */
ncclResult_t create_enter_parent(ncclComm_t parent, const ncclConfig_t *config, ncclComm_t *child,
                                 const char *name, struct options *options);
ncclResult_t create_adopt_child(ncclComm_t parent, tutti_comm *rank, const struct options *options,
                                ncclComm_t *child);

/* For a creation in a group, where TUTTI_IN_PROGRESS means success. */
static inline ncclResult_t create_result(tutti_status status) {
    return status == TUTTI_IN_PROGRESS ? ncclSuccess : result_of(status);
}

#endif
