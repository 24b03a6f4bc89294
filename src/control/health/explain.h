/* Puts faults into words. */
#ifndef CONTROL_HEALTH_EXPLAIN_H
#define CONTROL_HEALTH_EXPLAIN_H

#include "control/health/board.h"
#include "control/meet/member.h"

/* Gives the fault's status, and makes its description this thread's last error. */
tutti_status explain_fault(const struct fault *fault, const struct board *board,
                           const struct layout *layout, int64_t timeout_ms);

/* Such as "rank 3 (process 77 on gpu12)" or "ranks 0-1,3". The ranks ascend. */
void explain_who(struct text *text, const struct member *members, const int *ranks, int count);
/* The same without processes. */
void explain_ranks(struct text *text, const int *ranks, int count);

/* Gives TUTTI_ERR_PEER_LOST, and sets the last error. The ranks are of one node. */
tutti_status explain_deaths(const struct member *members, const int *ranks, int count);

#endif
