/* A mixed call is several collectives. Whichever of them fails, the error names the user's call. */
#include <tutti/mixed.h>

#include "failures/suite.h"

/* Several pieces, of two phases each. */
enum { COUNT = 40000 };
#define IN_PIECES QUIET " TUTTI_CHUNK_SIZE=16K"
#define USUAL_CALL "allreduce_mixed(40000 x f32 to f32, wire int8, sum)"

static struct memory make_memory(const struct rank *rank) {
    struct memory memory = memory_create(memory_plain(rank->device), sizeof(float[COUNT]));
    memory_fill(&memory, 0);
    return memory;
}

static tutti_status wait_after(const struct rank *rank, tutti_status status) {
    return status == TUTTI_OK ? tutti_comm_wait(rank->comm) : status;
}

static tutti_status attempt(const struct rank *rank, const struct memory *memory, size_t count,
                            tutti_wire wire) {
    return wait_after(rank,
                      tutti_allreduce_mixed(rank->comm, memory->address, memory->address, count,
                                            TUTTI_F32, TUTTI_F32, TUTTI_SUM, wire, rank->stream));
}

static void finish(struct rank *rank, struct memory *memory) {
    CHECK_STATUS(attempt(rank, memory, COUNT, TUTTI_WIRE_INT8), tutti_comm_status(rank->comm));
    rank_barrier(rank);
    rank_leave(rank);
    memory_destroy(memory);
}

/* What rank 1 calls. */
struct oddity {
    size_t count;
    tutti_wire wire;
    bool is_plain;
    const char *words;
};

static void mismatch(struct rank *rank) {
    const struct oddity *odd = rank->data;
    struct memory memory = make_memory(rank);
    CHECK_OK(attempt(rank, &memory, COUNT, TUTTI_WIRE_INT8));
    test_clock_slow_down();
    rank_barrier(rank);
    tutti_status status =
        rank->index != 1 ? attempt(rank, &memory, COUNT, TUTTI_WIRE_INT8)
        : odd->is_plain
            ? wait_after(rank, tutti_allreduce(rank->comm, memory.address, memory.address,
                                               odd->count, TUTTI_F32, TUTTI_SUM, rank->stream))
            : attempt(rank, &memory, odd->count, odd->wire);
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    expect_failure(rank, TUTTI_ERR_MISMATCH, RANK(1));
    CHECK_ERROR_SAYS("rank 1 called %s", odd->words);
    CHECK_ERROR_SAYS("ranks 0,2 called " USUAL_CALL);
    finish(rank, &memory);
}

static void timeout(struct rank *rank) {
    struct memory memory = make_memory(rank);
    CHECK_OK(attempt(rank, &memory, COUNT, TUTTI_WIRE_BF16));
    expire_waits(rank);
    if (rank->index != 1)
        CHECK_STATUS(attempt(rank, &memory, COUNT, TUTTI_WIRE_INT8), TUTTI_ERR_TIMEOUT);
    expect_failure(rank, TUTTI_ERR_TIMEOUT, RANK(1));
    CHECK_ERROR_SAYS(" waiting in " USUAL_CALL);
    CHECK_ERROR_SAYS(", allreduce_mixed(40000 x f32 to f32, wire bf16, sum)");
    finish(rank, &memory);
}

/* The calls have no pause between them, so the victim may be in any phase. */
static void death(struct rank *rank) {
    if (!process_may_signal())
        return;
    struct memory memory = make_memory(rank);
    CHECK_OK(attempt(rank, &memory, COUNT, TUTTI_WIRE_INT8));
    rank_barrier(rank);
    if (rank->index == 1)
        die_after_a_pause();
    while (attempt(rank, &memory, COUNT, TUTTI_WIRE_INT8) == TUTTI_OK)
        continue;
    expect_failure(rank, TUTTI_ERR_PEER_LOST, RANK(1));
    rank_leave(rank);
    memory_destroy(&memory);
}

#define MISMATCH(name, flags, ...)                                                                 \
    {                                                                                              \
        "mixed call: " name, mismatch, 3, OWN_COMM | (flags), IN_PIECES,                           \
            .data = &(const struct oddity) {                                                       \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

const struct test mixed_tests[] = {
    MISMATCH("a count that differs only in the last piece", LIGHT, COUNT - 1, TUTTI_WIRE_INT8,
             false, "allreduce_mixed(39999 x"),
    MISMATCH("a wire with fewer phases", 0, COUNT, TUTTI_WIRE_EXACT, false,
             "allreduce_mixed(40000 x f32 to f32, wire exact"),
    MISMATCH("a plain call", 0, COUNT, TUTTI_WIRE_EXACT, true, "allreduce(40000 x f32, sum)"),
    {"mixed call: a timeout", timeout, 3, OWN_COMM | LIGHT, .settings = IN_PIECES},
    {"mixed call: a death", death, 3, OWN_COMM | LIGHT, .settings = IN_PIECES},
    {0},
};
