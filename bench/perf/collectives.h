/* The collectives that can be timed, and one call of them. */
#ifndef PERF_COLLECTIVES_H
#define PERF_COLLECTIVES_H

#include "types.h"

enum collective_id { ALL_REDUCE, BROADCAST, GATHER, COLLECTIVE_COUNT };

/* A buffer holds one share of `count` elements, or one for each rank. */
enum shares { ONE_SHARE, SHARE_PER_RANK };

/* The share of which rank's send buffer a received share comes from. */
struct origin {
    int rank;
    int share;
};
enum { EVERY_RANK = -1 /* their reduction */, NO_RANK = -2 /* nothing is received */ };

struct collective {
    const char *name;  /* nccl-tests' */
    const char *alias; /* Tutti's */
    bool has_op;
    bool has_root;
    enum shares send;
    enum shares recv;
    double (*bus_factor)(double ranks);
    struct origin (*origin)(int rank, int share, int root);
};

extern const struct collective collectives[COLLECTIVE_COUNT];

struct call {
    enum collective_id collective;
    tutti_type type;
    tutti_op op; /* or NO_OP */
    int root;    /* or -1 */
    size_t count;
    bool in_place;
    char *send;
    char *recv;
};

int share_count(enum shares shares);

/* Sets `count` to the most elements with which neither buffer passes `bytes`. */
void call_fit(struct call *call, size_t bytes);

/* The length of the longer buffer: the table's "size". */
size_t call_bytes(const struct call *call);

/* Points the call at two areas of call_bytes each. In place it uses only the second. */
void call_place(struct call *call, char *send_area, char *recv_area);

#endif
