/* Checks that several public functions share. */
#ifndef API_API_H
#define API_API_H

#include "core/comm.h"

/* comm.c. Refuses NULL, and a handle whose creation has not succeeded. `name` is the caller's,
   without "tutti_". */
tutti_status api_check_comm(const tutti_comm *comm, const char *name);

/* op.c. Turns the call's operation into the library's own, with its scalar. */
tutti_status api_check_op(const tutti_comm *comm, struct call *call);

/* The caller's arrays for the shares of one buffer. */
struct share_arrays {
    const size_t *counts, *offsets;
};

/* layout.c. Checks the counts and pointers, and fills in the call's lengths. A variable collective
   gets `table`, which has room for two extents per rank. */
tutti_status api_check_layout(const tutti_comm *comm, struct call *call, struct share_arrays send,
                              struct share_arrays recv, struct extent *table);

#endif
