/* all_reduce_rms_norm: its further buffers, its call and its check. `recv` is its `out`. In place,
   the residual is updated in place too. */
#ifndef PERF_NORM_H
#define PERF_NORM_H

#include "backend.h"

enum { NORM_MAX_WIDTH = 65536 };

static inline bool norm_takes(tutti_type type) {
    return type == TUTTI_F32 || type == TUTTI_F16 || type == TUTTI_BF16;
}

const struct norm_areas *norm_open(tutti_type type);
void norm_close(const struct norm_areas *areas);

tutti_status norm_issue(tutti_comm *comm, const struct call *call);

/* As buffers_prepare and buffers_count_wrong. */
void norm_prepare(const struct call *call, unsigned round);
size_t norm_count_wrong(const struct backend *backend, const struct call *call, unsigned round);

#endif
