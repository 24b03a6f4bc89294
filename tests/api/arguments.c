/* A bad call is refused with its status and a sentence. It writes nothing and takes no number. */
#include "api/suite.h"
#include "support/gpu.h"
#include "support/worker.h"

enum { BYTES = 8192, FILLER = 0x11 };

/* What a bad call is made from: room for any good call of COUNT elements. */
enum { COUNT = 64 };
struct stage {
    struct rank *rank;
    unsigned char *send, *recv;
};

struct script {
    void (*make_bad_calls)(const struct stage *stage);
};

/* Only rank 0 makes the bad calls. Had one taken a number, the next good call would mismatch. */
static void refusals(struct rank *rank) {
    const struct script *script = rank->data;
    struct memory memory = memory_create(memory_plain(rank->device), BYTES);
    memory_fill(&memory, FILLER);
    if (rank->index == 0)
        script->make_bad_calls(&(struct stage){rank, memory.address, memory.address + BYTES / 2});
    CHECK_OK(tutti_comm_status(rank->comm));
    batch_run_sample(rank);
    memory_download(&memory);
    CHECK(memory_first_other(memory.image, BYTES, FILLER) == BYTES);
    memory_destroy(&memory);
}

/* With root 0, rank 0 uses both buffers in every collective. */
static struct call good_call(enum collective_id id) {
    return (struct call){id, COUNT, .type = TUTTI_F32};
}

#define REFUSED(stage, call, send, recv, status, words)                                            \
    (CHECK_STATUS(call_issue(&(call), (stage)->rank->comm, send, recv, (stage)->rank->stream),     \
                  TUTTI_ERR_##status),                                                             \
     CHECK_ERROR_SAYS(words))

static void null_pointers(const struct stage *stage) {
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = good_call(id);
        REFUSED(stage, call, NULL, stage->recv, ARGUMENT, "send");
        REFUSED(stage, call, stage->send, NULL, ARGUMENT, "recv");
        REFUSED(stage, call, NULL, NULL, ARGUMENT, "NULL");
    }
}

static void misaligned_pointers(const struct stage *stage) {
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = good_call(id);
        REFUSED(stage, call, stage->send + 2, stage->recv, ARGUMENT, "aligned");
        REFUSED(stage, call, stage->send, stage->recv + 1, ARGUMENT, "aligned");
    }
}

static void partial_overlaps(const struct stage *stage) {
    const size_t width = sizeof(float), share = COUNT * width;
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = good_call(id);
        const size_t received = collectives[id].shape(&call, stage->rank).recv_shares * share;
        REFUSED(stage, call, stage->recv + width, stage->recv, ARGUMENT, "overlap");
        REFUSED(stage, call, stage->recv - share + width, stage->recv, ARGUMENT, "overlap");
        REFUSED(stage, call, stage->recv + received - width, stage->recv, ARGUMENT, "overlap");
    }
    const struct call gather = good_call(GATHER);
    REFUSED(stage, gather, stage->recv + share, stage->recv, ARGUMENT, "overlap");
}

static void unknown_types(const struct stage *stage) {
    static const int values[] = {-1, TYPE_COUNT, 256 + TUTTI_F32};
    for (size_t i = 0; i < COLLECTIVE_COUNT * LENGTH(values); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(values)));
        call.type = (tutti_type)values[i % LENGTH(values)];
        REFUSED(stage, call, stage->send, stage->recv, ARGUMENT, "type");
        call.count = 0;
        REFUSED(stage, call, NULL, NULL, ARGUMENT, "type");
    }
}

static void bad_operations(const struct stage *stage) {
    static const tutti_op unknown[] = {-1, OP_COUNT, 256, INT32_MAX};
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        struct call call = good_call(id);
        if (!collectives[id].reduces)
            continue;
        for (size_t i = 0; i < LENGTH(unknown); i++) {
            call.op = unknown[i];
            REFUSED(stage, call, stage->send, stage->recv, ARGUMENT, "operation");
        }
        for (call.type = TUTTI_F16; call.type <= TUTTI_F8E5M2; call.type++)
            for (call.op = TUTTI_BAND; call.op <= TUTTI_BXOR; call.op++)
                REFUSED(stage, call, stage->send, stage->recv, ARGUMENT, "integer");
    }
}

static void bad_roots(const struct stage *stage) {
    const int roots[] = {-1, stage->rank->size, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COLLECTIVE_COUNT * LENGTH(roots); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(roots)));
        call.root = roots[i % LENGTH(roots)];
        if (collectives[call.collective].rooted)
            REFUSED(stage, call, stage->send, stage->recv, RANK, "root");
    }
}

static void overflowing_counts(const struct stage *stage) {
    /* The second wraps around to a byte count that would fit. */
    static const size_t counts[] = {SIZE_MAX, SIZE_MAX / sizeof(float) + 1 + COUNT};
    for (size_t i = 0; i < COLLECTIVE_COUNT * LENGTH(counts); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(counts)));
        call.count = counts[i % LENGTH(counts)];
        REFUSED(stage, call, stage->send, stage->recv, LENGTH, "overflow");
    }
    /* One share fits, but not the root's total; a rank that is not the root must see that too. */
    for (int root = 0; root < 2; root++) {
        const struct call gather = {GATHER, SIZE_MAX / 3 + 2, TUTTI_U8, .root = root};
        REFUSED(stage, gather, stage->send, stage->recv, LENGTH, "overflow");
    }
}

static void stream_on_the_host(const struct stage *stage) {
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = good_call(id);
        CHECK_STATUS(call_issue(&call, stage->rank->comm, stage->send, stage->recv, stage->send),
                     TUTTI_ERR_ARGUMENT);
        CHECK_ERROR_SAYS("stream");
    }
}

static void pageable_memory(const struct stage *stage) {
    struct memory pageable = memory_create(memory_plain(TUTTI_HOST), BYTES);
    memory_fill(&pageable, FILLER);
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = good_call(id);
        REFUSED(stage, call, pageable.address, stage->recv, DEVICE_MISMATCH, "send");
        REFUSED(stage, call, stage->send, pageable.address, DEVICE_MISMATCH, "recv");
    }
    CHECK(memory_first_other(pageable.image, BYTES, FILLER) == BYTES);
    memory_destroy(&pageable);
}

static void far_past_the_end(const struct stage *stage) {
    const struct call call = {ALLREDUCE, (size_t)1 << 38, .type = TUTTI_F32};
    REFUSED(stage, call, stage->recv, stage->recv, LENGTH, "allocation");
}

static void one_past_the_end(const struct stage *stage) {
    struct memory fenced = memory_create(&gpu_mapped_memory, (COUNT - 1) * sizeof(float));
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        const struct call call = good_call(id);
        REFUSED(stage, call, fenced.address, stage->recv, LENGTH, "send");
        REFUSED(stage, call, stage->send, fenced.address, LENGTH, "recv");
    }
    memory_destroy(&fenced);
}

/* Were the call not refused, its kernel would fault, and under MPS that ends every client. */
static void refusals_without_mps(struct rank *rank) {
    if (gpu_may_be_hurt())
        worker_skip("it is not safe under MPS");
    else
        refusals(rank);
}

#define SCRIPT(function)                                                                           \
    .data = &(const struct script) {                                                               \
        function                                                                                   \
    }

const struct trial argument_trials[] = {
    {"NULL pointers", refusals, 3, SCRIPT(null_pointers)},
    {"misaligned pointers", refusals, 3, SCRIPT(misaligned_pointers)},
    {"partial overlaps", refusals, 3, SCRIPT(partial_overlaps)},
    {"unknown types", refusals, 3, SCRIPT(unknown_types)},
    {"unknown operations, and bitwise ones on floats", refusals, 3, SCRIPT(bad_operations)},
    {"roots out of range", refusals, 3, SCRIPT(bad_roots)},
    {"counts that overflow", refusals, 3, SCRIPT(overflowing_counts)},
    {"a stream on the host", refusals, 3, HOST_ONLY, SCRIPT(stream_on_the_host)},
    {"pageable memory on a GPU", refusals, 3, GPU_ONLY, SCRIPT(pageable_memory)},
    {"a count far past an allocation's end", refusals, 3, GPU_ONLY, SCRIPT(far_past_the_end)},
    {"a count one past a mapping's end", refusals_without_mps, 3, GPU_ONLY | LIGHT,
     SCRIPT(one_past_the_end)},
    {0},
};
