/* The part of the board on which a node's ranks agree during a shrink. See caucus.h. */
#ifndef CONTROL_SHRINK_CANDIDACY_H
#define CONTROL_SHRINK_CANDIDACY_H

#include <stdatomic.h>

#include "control/meet/verdict.h"

/* One for each seat. Only its rank writes it. Sets of ranks have a bit for each place. */
struct candidacy {
    _Atomic uint32_t arrived, ready; /* 1 + the round in which it is, or 0 */
    _Atomic uint64_t list;           /* a hash of the ranks that it was told to drop */
    _Atomic uint64_t listed;         /* those of this node */
    _Atomic uint64_t proposal;       /* the members, if it closes the round or fails it */
    struct verdict verdict;          /* why, if it ends the round in failure */
};

struct succession {
    _Atomic uint64_t term;  /* a union term */
    _Atomic uint64_t heirs; /* the ranks that have had a successor */
    _Atomic uint32_t ruled; /* 1 + the last round for which the summit ruled */
};

#endif
