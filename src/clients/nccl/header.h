/* nccl.h as NCCL 2.28.9 has it, whichever version from 2.28 on is installed. */
#ifndef DROP_IN_HEADER_H
#define DROP_IN_HEADER_H

#include <nccl.h>

/* Revoking came with 2.28.7. */
#ifndef NCCL_REVOKE_DEFAULT
#define NCCL_REVOKE_DEFAULT 0
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);
#endif

/* Later versions make these empty macros for all but NCCL's own build. */
#undef ncclResetDebugInit
#undef pncclResetDebugInit

#endif
