/* What Tutti takes from an ncclConfig_t. */
#ifndef DROP_IN_OPTIONS_H
#define DROP_IN_OPTIONS_H

#include "report.h"

struct options {
    bool nonblocking;
    int max_blocks;
    char name[128], net_name[128];
    tutti_nccl_config nccl; /* options_for_tutti sets its pointer */
};

/* `config` may be NULL, or come from any version of nccl.h. */
ncclResult_t options_read(const ncclConfig_t *config, struct options *options);

/* It points into `options` and `nccl`, which it fills. */
tutti_config options_for_tutti(const struct options *options, bool nonblocking,
                               tutti_nccl_config *nccl);

#endif
