/* The kernels that run before and after each call on a GPU transport: see core/net/check.h. C and
   the kernels read this. */
#ifndef DEVICE_CHECK_ARGS_H
#define DEVICE_CHECK_ARGS_H

#include "device/abort_page.h"

enum {
    CHECK_THREADS = 64,
    MAX_CHECK_WORDS = 400,
    LABEL_WORDS = 5,
    FEW_TRANSFERS = 4,
    MANY_TRANSFERS = CHECK_THREADS
};

enum check_kernel {
    BEGIN_COLLECTIVE,
    BEGIN_FUSION,
    END_COLLECTIVE,
    CHECK_FEW_TRANSFERS,
    CHECK_MANY_TRANSFERS,
    CHECK_KERNELS
};

/* In zeroed GPU memory. */
struct check_state {
    uint64_t number, started_at, expected_sum; /* of the latest collective */
    uint64_t has_failed; /* what this rank sends from now on fails its peers' checks */
    uint64_t words[MAX_CHECK_WORDS], received[MAX_CHECK_WORDS]; /* summed in place */
};

/* In zeroed host memory. */
struct check_report {
    uint64_t transfer_differs;
    uint64_t collective_differs; /* stored last, with release order */
    uint64_t closes, expected_sum, sums[MAX_CHECK_WORDS];
};

/* The communicator as these kernels see it. */
struct check_dev_comm {
    struct check_state *state;
    struct check_report *report;
    struct abort_page *abort_page;
    uint64_t ranks;
};

struct collective_check {
    struct check_dev_comm comm;
    uint64_t hash;
    /* For END_COLLECTIVE. It compares this many sums, and all but the first must be 0. */
    uint32_t words;
    bool data_follows;
    bool closes; /* this sum comes after the data, and asks only whether a rank has failed */
};

struct fusion_check {
    struct check_dev_comm comm;
    uint64_t hash;                        /* of the first call */
    uint64_t fusion, calls[FUSION_WORDS]; /* as on the abort page */
};

/* In host memory, so that the control thread can compare the labels of a transfer that hangs. */
struct transfer_labels {
    uint64_t own[LABEL_WORDS], received[LABEL_WORDS];
    uint64_t started_at; /* 0 once it has ended well */
    uint64_t peer;
};

struct checked_transfer {
    struct transfer_labels *labels;
    uint64_t own[LABEL_WORDS];
    uint32_t peer, sends;
};

/* The kernel for few takes only the start of this. */
struct transfer_check {
    struct check_dev_comm comm;
    uint32_t count;
    bool is_end;
    struct checked_transfer transfers[MANY_TRANSFERS];
};

#endif
