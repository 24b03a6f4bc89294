/* Where a call's elements lie in a rank's buffers, and where they come from. All in elements. */
#ifndef SUPPORT_LAYOUT_H
#define SUPPORT_LAYOUT_H

#include "support/call.h"

struct layout {
    int shares;    /* 0 if this rank does not use the buffer; it may still need the counts */
    size_t extent; /* the end of the last share */
    size_t counts[TUTTI_MAX_NODE_RANKS], offsets[TUTTI_MAX_NODE_RANKS];
    size_t gaps[TUTTI_MAX_NODE_RANKS]; /* before each share */
};

struct layout layout_of(const struct call *call, const struct rank *rank, enum direction direction);

/* A rank's input is one sequence, which its shares divide in rank order. This is where the part
   for `receiver` starts. */
size_t layout_first_for(const struct call *call, int sender, int receiver, int ranks);

enum { EVERY_RANK = -1 };

/* The rank whose input a share of `recv` must hold, or EVERY_RANK for their reduction. */
int layout_sender_of(const struct call *call, int share);

/* Whether the rank receives nothing from the others, and so need not wait for them. */
bool layout_only_sends(const struct call *call, const struct rank *rank);

#endif
