/* A rank's paper in one round of a council, on the node's board. */
#ifndef CONTROL_HEALTH_BALLOT_H
#define CONTROL_HEALTH_BALLOT_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

enum { BALLOT_NOTE_BYTES = 128, BALLOT_WHAT_SIZE = 176 };

/* Rounds alternate between two: a rank refills one only after all have cast the round in between,
   and so have finished reading it. */
struct ballot {
    _Atomic uint32_t round; /* stored last */
    int32_t verdict;
    char what[BALLOT_WHAT_SIZE];
    char note[BALLOT_NOTE_BYTES];
    char reason[ERROR_TEXT_SIZE];
};

#endif
