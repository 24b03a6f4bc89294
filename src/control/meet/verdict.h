/* A rank's part in a vote. The lowest failing rank's decides. */
#ifndef CONTROL_MEET_VERDICT_H
#define CONTROL_MEET_VERDICT_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct verdict {
    int32_t status, rank;
    char reason[ERROR_TEXT_SIZE];
};

/* With this thread's last error. */
struct verdict verdict_of(int rank, tutti_status status);

/* Keeps the one that decides. It has the form of a fold_function. */
void verdict_fold(void *into, const void *from, size_t bytes);

/* Gives the status, and for a failure sets the last error, which names the rank. */
tutti_status verdict_announce(const struct verdict *verdict);

/* The rank whose verdict an announced reason is, or -1. */
int verdict_rank_in(const char *reason);

/* Before a failure travels without a vote. A shortage becomes that of `rank`, unless this thread's
   last error is already another's. Gives `status`. */
tutti_status verdict_attribute(int rank, tutti_status status);

#endif
