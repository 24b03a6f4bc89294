/* A chain of dependent allreduces. */
#include "conformance/chain.h"

#include <string.h>

#include "support/check.h"
#include "support/random.h"

static size_t buffer_bytes(const struct chain *chain) {
    return chain->count * sizeof(uint64_t);
}

static unsigned char *buffer_of(const struct chain *chain, int index) {
    return chain->buffers.address + index * buffer_bytes(chain);
}

static uint64_t input(const struct chain *chain, int rank, size_t index) {
    return random_derive(chain->seed + (uint64_t)rank, index);
}

struct chain chain_create(struct rank *rank, size_t count, int links) {
    struct chain chain = {.rank = rank, .count = count, .links = links};
    chain.buffers = memory_create(&gpu_plain_memory, (links + 1) * buffer_bytes(&chain));
    chain.ends = memory_create(&gpu_pinned_memory, 2 * buffer_bytes(&chain));
    chain_load(&chain);
    return chain;
}

void chain_destroy(struct chain *chain) {
    memory_destroy(&chain->buffers);
    memory_destroy(&chain->ends);
}

void chain_load(struct chain *chain) {
    uint64_t *values = (uint64_t *)chain->ends.address;
    chain->seed = random_next(&chain->rank->shared_random);
    memory_fill(&chain->buffers, 0x5a);
    memset(values + chain->count, 0x5a, buffer_bytes(chain));
    for (size_t i = 0; i < chain->count; i++)
        values[i] = input(chain, chain->rank->index, i);
    rank_barrier(chain->rank);
}

static void upload(const struct chain *chain, CUstream stream) {
    GPU(cuMemcpyAsync((CUdeviceptr)buffer_of(chain, 0), (CUdeviceptr)chain->ends.address,
                      buffer_bytes(chain), stream));
}

static void download(const struct chain *chain, CUstream stream) {
    GPU(cuMemcpyAsync((CUdeviceptr)chain->ends.address + buffer_bytes(chain),
                      (CUdeviceptr)buffer_of(chain, chain->links), buffer_bytes(chain), stream));
}

static void reduce(const struct chain *chain, int link, CUstream stream) {
    CHECK_OK(tutti_allreduce(chain->rank->comm, buffer_of(chain, link), buffer_of(chain, link + 1),
                             chain->count, TUTTI_U64, TUTTI_SUM, stream));
}

void chain_issue(const struct chain *chain, int link, CUstream stream) {
    if (link == 0)
        upload(chain, stream);
    reduce(chain, link, stream);
    if (link == chain->links - 1)
        download(chain, stream);
}

void chain_issue_group(const struct chain *chain, const CUstream *streams) {
    upload(chain, streams[1]);
    CHECK_OK(tutti_group_begin());
    for (int link = 0; link < chain->links; link++)
        reduce(chain, link, streams[link]);
    CHECK_OK(tutti_group_end());
    download(chain, streams[chain->links - 1]);
}

void chain_issue_fenced(const struct chain *chain, CUstream links, CUstream copies) {
    CHECK_OK(tutti_comm_fence(chain->rank->comm, copies));
    upload(chain, copies);
    CHECK_OK(tutti_comm_fence(chain->rank->comm, copies));
    for (int link = 0; link < chain->links; link++)
        reduce(chain, link, links);
    CHECK_OK(tutti_comm_fence(chain->rank->comm, copies));
    download(chain, copies);
    CHECK_OK(tutti_comm_fence(chain->rank->comm, copies));
}

void chain_verify(const struct chain *chain, CUstream stream) {
    const uint64_t *result = (const uint64_t *)chain->ends.address + chain->count;
    GPU(cuStreamSynchronize(stream));
    CHECK_OK(tutti_comm_status(chain->rank->comm));
    for (size_t i = 0; i < chain->count; i++) {
        uint64_t expected = 0;
        for (int rank = 0; rank < chain->rank->size; rank++)
            expected += input(chain, rank, i);
        for (int link = 1; link < chain->links; link++)
            expected *= (uint64_t)chain->rank->size;
        CHECK_THAT(result[i] == expected, "element %zu of a chain of %zu is %#jx, not %#jx", i,
                   chain->count, (uintmax_t)result[i], (uintmax_t)expected);
    }
}
