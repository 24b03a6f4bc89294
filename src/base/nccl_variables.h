/* NCCL's variables that operators set on machines with broken links, read as NCCL reads them: from
   the environment, or else from its configuration files. */
#ifndef BASE_NCCL_VARIABLES_H
#define BASE_NCCL_VARIABLES_H

#include <stdbool.h>

/* How far apart two GPUs are, in the words of NCCL_P2P_LEVEL. */
enum distance {
    DISTANCE_LOC, /* the same GPU */
    DISTANCE_NVL, /* NVLink */
    DISTANCE_PIX, /* a PCIe switch */
    DISTANCE_PXB, /* a tree of PCIe switches */
    DISTANCE_PHB, /* the host bridges of one NUMA node */
    DISTANCE_SYS, /* anything further */
};

const char *distance_name(enum distance distance);

bool nccl_p2p_is_disabled(void);
/* The furthest that peer access may go. False if NCCL_P2P_LEVEL does not say. */
bool nccl_p2p_level(enum distance *level);
bool nccl_nvls_is_disabled(void);

#endif
