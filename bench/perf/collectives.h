/* The collectives that can be timed, and one call of them. */
#ifndef PERF_COLLECTIVES_H
#define PERF_COLLECTIVES_H

#include "types.h"

enum collective_id {
    ALL_REDUCE,
    BROADCAST,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    ALL_GATHER,
    SCATTER,
    ALLTOALL,
    SENDRECV,
    BARRIER,
    GATHERV,
    SCATTERV,
    ALL_GATHERV,
    REDUCE_SCATTERV,
    ALLTOALLV,
    ALL_REDUCE_RMS_NORM, /* random cases draw from those before it */
    EXPERTS_ROUND_TRIP,
    COLLECTIVE_COUNT
};

/* Their buffers are rows of --width floats. */
static inline bool has_rows(enum collective_id id) {
    return id == ALL_REDUCE_RMS_NORM || id == EXPERTS_ROUND_TRIP;
}

/* A buffer holds one share, or one for each rank. */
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
    double (*bus_factor)(double ranks);
    struct origin (*origin)(int share, int root); /* of a share of this rank's `recv` */
    enum shares send;
    enum shares recv;
    bool has_op;
    bool has_root;
    bool uneven; /* its shares differ in length */
    bool lacks_in_place;
};

extern const struct collective collectives[COLLECTIVE_COUNT];

/* The shares of one buffer, in elements. */
struct layout {
    int shares;
    size_t *counts;
    size_t *offsets;
};

struct call {
    enum collective_id collective;
    tutti_type type;
    tutti_op op;                  /* or NO_OP */
    int root;                     /* or -1 */
    size_t count;                 /* of a share; the mean, if they are uneven */
    int group_size;               /* how many such calls make an iteration */
    int send_offset, recv_offset; /* elements between the start of an area and the buffer */
    bool in_place;
    bool unchecked;                /* it stands in for an in-place form that does not exist */
    int scaled_sum;                /* the backend's handle, if `op` is MULSUM */
    void *views;                   /* the backend's, with --buffer-calls */
    int slot;                      /* how many strides its memory lies past the loop's first call */
    const struct norm_areas *norm; /* of all_reduce_rms_norm */
    const struct experts_areas *experts;
    size_t offset; /* of its memory, past the loop's first call */
    char *send;
    char *recv;
    struct layout sent, received;
};

/* Sets `count` to the most elements with which neither buffer passes `bytes`. Rows are whole. */
void call_fit(struct call *call, size_t bytes);

/* The length of the longer buffer: the table's "size". */
size_t call_bytes(const struct call *call);

/* Points the call at two areas of call_bytes each. In place it uses only the second. Its layouts
   last until the next call is placed. */
void call_place(struct call *call, char *send_area, char *recv_area);

#endif
