/* Functions that a program may link to, but that cannot work here. They read no argument, so they
   are defined under labels, whatever types the installed nccl.h gives them. */
#include "report.h"

#define DEVICE_API                                                                                 \
    "belongs to NCCL's device-side API, which cannot work on another library; this libnccl is "    \
    "Tutti's"
#define NEWER_API "is newer than NCCL 2.28, which is what Tutti's libnccl provides"

#define UNSUPPORTED(type, value, name, reason)                                                     \
    type refuse_##name(void) __asm__(#name);                                                       \
    type refuse_p##name(void) __asm__("p" #name) __attribute__((alias(#name)));                    \
    type refuse_##name(void) {                                                                     \
        return FAIL(value, #name " " reason);                                                      \
    }

/* As ncclTeam_t. Functions that return one, or a number, cannot return an error as well. */
struct team {
    int ranks, rank, stride;
};
static const struct team no_team = {0, -1, 0};

#define DEVICE(name) UNSUPPORTED(ncclResult_t, ncclInvalidUsage, name, DEVICE_API)
#define DEVICE_NUMBER(name) UNSUPPORTED(int, -1, name, DEVICE_API)
#define DEVICE_TEAM(name) UNSUPPORTED(struct team, no_team, name, DEVICE_API)
#define NEWER(name) UNSUPPORTED(ncclResult_t, ncclInvalidUsage, name, NEWER_API)

DEVICE(ncclDevCommCreate)
DEVICE(ncclDevCommDestroy)
DEVICE(ncclGinBarrierCreateRequirement)
DEVICE(ncclGinInboxA2ACreateRequirement)
DEVICE(ncclGinOutboxCreateRequirement)
DEVICE(ncclLLA2ACreateRequirement)
DEVICE(ncclLsaBarrierCreateRequirement)
DEVICE(ncclGetCftDeviceLeInfo)
DEVICE(ncclGetLsaDevicePointer)
DEVICE(ncclGetLsaMultimemDevicePointer)
DEVICE(ncclGetMultimemDeviceLeInfo)
DEVICE(ncclGetMultimemDevicePointer)
DEVICE(ncclGetPeerDeviceLeInfo)
DEVICE(ncclGetPeerDevicePointer)
DEVICE(ncclCommQueryProperties)
DEVICE_NUMBER(ncclLLA2ACalcSlots)
DEVICE_NUMBER(ncclTeamRankToLsa)
DEVICE_NUMBER(ncclTeamRankToWorld)
DEVICE_TEAM(ncclTeamCft)
DEVICE_TEAM(ncclTeamCftMultimem)
DEVICE_TEAM(ncclTeamLsa)
DEVICE_TEAM(ncclTeamRail)
DEVICE_TEAM(ncclTeamWorld)

/* Up to NCCL 2.32, so that a program which was built against it still loads. */
NEWER(ncclCommResume)
NEWER(ncclCommSuspend)
NEWER(ncclPutSignal)
NEWER(ncclSetEncryption)
NEWER(ncclSignal)
NEWER(ncclWaitSignal)
