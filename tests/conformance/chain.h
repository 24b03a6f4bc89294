/* Allreduces of which each reads what the one before wrote, so the last result is right only if
   they ran in order. The first input and the last result travel in stream order too. */
#ifndef CONFORMANCE_CHAIN_H
#define CONFORMANCE_CHAIN_H

#include "support/gpu_driver.h"
#include "support/rank.h"

struct chain {
    struct rank *rank;
    size_t count; /* of 64-bit elements */
    int links;
    uint64_t seed;
    struct memory buffers; /* the input, then each link's output */
    struct memory ends;    /* pinned: the input and the last output */
};

struct chain chain_create(struct rank *rank, size_t count, int links);
void chain_destroy(struct chain *chain);

/* Collective: poisons the buffers, and prepares a new input on the host. */
void chain_load(struct chain *chain);

/* Queues a link. The first is preceded by the input's upload, and the last is followed by the
   result's download. */
void chain_issue(const struct chain *chain, int link, CUstream stream);

/* Queues all links in a group, each on its own stream. The input comes by the second stream and the
   result leaves by the last, so both must be joined to the others. */
void chain_issue_group(const struct chain *chain, const CUstream *streams);

/* Queues all links on one stream, and the upload and download on another, behind fences. */
void chain_issue_fenced(const struct chain *chain, CUstream links, CUstream copies);

/* Waits for the stream alone, and checks the downloaded result. */
void chain_verify(const struct chain *chain, CUstream stream);

#endif
