/* The tables of the buffers suite. */
#ifndef BUFFERS_SUITE_H
#define BUFFERS_SUITE_H

#include "buffers/values.h"

extern const struct trial collective_trials[], memory_trials[], order_trials[], refusal_trials[],
    lifetime_trials[], local_trials[], late_peer_trials[], gpu_trials[], shortage_trials[];

#endif
