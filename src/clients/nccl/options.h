/* What Tutti takes from an ncclConfig_t. */
#ifndef DROP_IN_OPTIONS_H
#define DROP_IN_OPTIONS_H

#include "report.h"

struct options {
    bool nonblocking;
    int max_blocks;
    char name[128];
};

/* `config` may be NULL, or come from any version of nccl.h. */
ncclResult_t options_read(const ncclConfig_t *config, struct options *options);

/* It points into `options`. */
tutti_config options_for_tutti(const struct options *options, bool nonblocking);

#endif
