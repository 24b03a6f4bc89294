/* A use of memory waits for exactly what it must. Gates decide that, and not time. */
#include "device/suite.h"

struct use {
    size_t start, end;
    tutti_access access;
};

#define READS(start, end)                                                                          \
    { start, end, TUTTI_READ }
#define WRITES(start, end)                                                                         \
    { start, end, TUTTI_WRITE }

static void touch(tutti_memory *memory, struct use use, tutti_stream stream) {
    tutti_memory *view;
    CHECK_OK(tutti_memory_view(memory, use.start, use.end - use.start, &view));
    CHECK_OK(tutti_memory_acquire(view, use.access, stream));
    CHECK_OK(tutti_memory_release(view, use.access, stream));
    CHECK_OK(tutti_memory_free(view));
}

/* The held uses are behind a gate. Then comes `between` on a second stream, and `last` on a third.
 */
static const struct {
    struct use held[2], between, last;
    bool waits;
} cases[] = {
    {{WRITES(10, 20)}, .last = READS(10, 20), true},
    {{WRITES(10, 20)}, .last = WRITES(19, 30), true},
    {{READS(10, 20)}, .last = WRITES(0, 11), true},
    {{READS(10, 20)}, .last = READS(10, 20), false},
    {{WRITES(10, 20)}, .last = WRITES(20, 30), false},
    {{WRITES(10, 20)}, .last = READS(0, 10), false},
    {{WRITES(10, 20)}, .last = WRITES(15, 15), false},
    {{WRITES(0, 10), WRITES(20, 30)}, .last = WRITES(10, 20), false},
    {{WRITES(10, 20), READS(0, 30)}, .last = READS(10, 20), true},
    {{WRITES(10, 20), READS(0, 30)}, .last = READS(0, 10), false},
    {{WRITES(0, 30), WRITES(0, 29)}, .last = READS(29, 30), true},
    {{READS(10, 20)}, READS(0, 30), WRITES(10, 20), true},
    {{READS(10, 20)}, WRITES(0, 30), READS(0, 10), true},
    {{WRITES(10, 20)}, READS(0, 30), READS(20, 30), false},
};

static void check_case(const struct fixture *fixture, size_t index) {
    tutti_memory *memory = filled_memory(fixture, 30, 0);
    struct gate gate;
    gate_close(&gate, fixture->device, fixture->streams[0]);
    for (size_t i = 0; i < 2 && cases[index].held[i].access; i++)
        touch(memory, cases[index].held[i], fixture->streams[0]);
    if (cases[index].between.access)
        touch(memory, cases[index].between, fixture->streams[1]);
    touch(memory, cases[index].last, fixture->streams[2]);
    if (cases[index].waits)
        CHECK_THAT(is_held_up(fixture->device, fixture->streams[2]), "case %zu does not wait",
                   index);
    else
        CHECK_OK(tutti_stream_synchronize(fixture->device, fixture->streams[2]));
    GATE_OPEN(&gate);
    CHECK_OK(tutti_memory_free(memory));
}

static void ranges_and_accesses(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    for (size_t i = 0; i < LENGTH(cases); i++)
        check_case(&fixture, i);
    fixture_close(&fixture);
}

/* A copy of ones over the first half of zeros, which waits at a gate. */
struct held_copy {
    struct fixture fixture;
    struct gate gate;
    tutti_memory *ones, *target;
};

enum { HALF = 4096 };

static void hold_copy(struct held_copy *held, const struct rank *rank) {
    held->fixture = fixture_open(rank->device);
    held->ones = filled_pinned(&held->fixture, HALF, 1);
    held->target = filled_memory(&held->fixture, 2 * HALF, 0);
    gate_close(&held->gate, held->fixture.device, held->fixture.streams[0]);
    CHECK_OK(tutti_memory_copy(held->target, 0, held->ones, 0, HALF, held->fixture.streams[0]));
}

static void finish_copy(struct held_copy *held) {
    GATE_OPEN(&held->gate);
    CHECK_BYTES(held->target, 0, HALF, 1);
    CHECK_OK(tutti_memory_free(held->ones));
    CHECK_OK(tutti_memory_free(held->target));
    fixture_close(&held->fixture);
}

static void others_go_past(struct rank *rank) {
    struct held_copy held;
    hold_copy(&held, rank);
    CHECK_BYTES(held.target, HALF, HALF, 0);
    CHECK_OK(tutti_memory_wait(held.ones, TUTTI_READ));
    CHECK_OK(tutti_memory_copy(held.target, HALF, held.ones, 0, HALF, held.fixture.streams[1]));
    CHECK_BYTES(held.target, HALF, HALF, 1);
    finish_copy(&held);
}

static void download_waits(struct rank *rank) {
    struct held_copy held;
    hold_copy(&held, rank);
    gate_open_soon(&held.gate);
    CHECK_BYTES(held.target, 0, HALF, 1);
    finish_copy(&held);
}

static void cpu_waits_for_readers(struct rank *rank) {
    struct held_copy held;
    hold_copy(&held, rank);
    gate_open_soon(&held.gate);
    CHECK_OK(tutti_memory_wait(held.ones, TUTTI_WRITE));
    *(char *)tutti_memory_pointer(held.ones) = 2;
    finish_copy(&held);
}

static void free_waits(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    struct gate gate;
    tutti_memory *pooled;
    CHECK_OK(tutti_memory_allocate_async(fixture.device, 30, fixture.streams[1], &pooled));
    gate_close(&gate, fixture.device, fixture.streams[0]);
    touch(pooled, (struct use)READS(29, 30), fixture.streams[0]);
    gate_open_soon(&gate);
    CHECK_OK(tutti_memory_free(pooled));
    CHECK_OK(tutti_stream_query(fixture.device, fixture.streams[0]));
    GATE_OPEN(&gate);
    fixture_close(&fixture);
}

static void pool_is_in_stream_order(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    struct gate gate;
    tutti_memory *pooled;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    CHECK_OK(tutti_memory_allocate_async(fixture.device, 30, fixture.streams[0], &pooled));
    touch(pooled, (struct use)READS(0, 1), fixture.streams[1]);
    CHECK(is_held_up(fixture.device, fixture.streams[1]));
    GATE_OPEN(&gate);

    gate_close(&gate, fixture.device, fixture.streams[1]);
    touch(pooled, (struct use)READS(5, 6), fixture.streams[1]);
    CHECK_OK(tutti_memory_free_async(pooled, fixture.streams[2]));
    CHECK(is_held_up(fixture.device, fixture.streams[2]));
    GATE_OPEN(&gate);
    fixture_close(&fixture);
}

static void many_pending_uses(struct rank *rank) {
    enum { USES = 100 };
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *memory = filled_memory(&fixture, 2 * USES, 0);
    struct gate gate;
    gate_close(&gate, fixture.device, fixture.streams[0]);
    for (size_t i = 0; i < USES; i++)
        touch(memory, (struct use)WRITES(2 * i, 2 * i + 1), fixture.streams[0]);
    for (size_t i = 0; i < USES; i++)
        touch(memory, (struct use)WRITES(2 * i + 1, 2 * i + 2), fixture.streams[1]);
    CHECK_OK(tutti_stream_synchronize(fixture.device, fixture.streams[1]));
    touch(memory, (struct use)READS(0, 1), fixture.streams[2]);
    CHECK(is_held_up(fixture.device, fixture.streams[2]));
    GATE_OPEN(&gate);
    CHECK_OK(tutti_memory_free(memory));
    fixture_close(&fixture);
}

#define ALONE .flags = NO_COMM | OWN_PROCESSES, .settings = INDEPENDENT_STREAMS

static void copies(struct rank *rank) {
    others_go_past(rank);
    download_waits(rank);
    cpu_waits_for_readers(rank);
    many_pending_uses(rank);
}

static void frees(struct rank *rank) {
    free_waits(rank);
    pool_is_in_stream_order(rank);
}

const struct test hazard_tests[] = {
    {"hazards of ranges and accesses", ranges_and_accesses, 1, ALONE},
    {"hazards of copies", copies, 1, ALONE},
    {"hazards of pool memory", frees, 1, ALONE},
    {0},
};
