/* Turns a caller's allgather into an id that all of its ranks hold. */
#ifndef CONTROL_BOOTSTRAP_H
#define CONTROL_BOOTSTRAP_H

#include <tutti/bootstrap.h>

/* Collective. Fails on every rank unless they all share a node. */
tutti_status bootstrap_agree_on_id(const tutti_bootstrap *bootstrap, int64_t timeout_ms,
                                   tutti_id *id);

#endif
