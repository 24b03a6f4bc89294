/* experts: a dispatch and then a combine, with 8 of about 256 experts that do nothing. The weights
   add up to one, so `recv` gets the rows of `send`. */
#ifndef PERF_EXPERTS_H
#define PERF_EXPERTS_H

#include "backend.h"

const struct experts_areas *experts_open(tutti_type type);
void experts_close(const struct experts_areas *areas);

tutti_status experts_issue(tutti_comm *comm, const struct call *call);

/* As buffers_prepare and buffers_count_wrong. */
void experts_prepare(const struct call *call, unsigned round);
size_t experts_count_wrong(const struct backend *backend, const struct call *call, unsigned round);

#endif
