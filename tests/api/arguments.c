/* A bad call is refused with its status and a sentence. It writes nothing and takes no number. */
#include "api/suite.h"
#include "support/gpu.h"
#include "support/layout.h"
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

/* With root 0, rank 0 uses every buffer that any rank does. */
static struct call good_call(enum collective_id id) {
    return (struct call){id, COUNT, .type = TUTTI_F32};
}

#define REFUSED(stage, call, send, recv, status, words)                                            \
    (CHECK_STATUS(call_issue(&(call), (stage)->rank, send, recv, (stage)->rank->stream),           \
                  TUTTI_ERR_##status),                                                             \
     CHECK_ERROR_SAYS(words))

/* Passes `bad` for each buffer of each kind of call in turn. */
static void refuse_buffer(const struct stage *stage, void *bad, tutti_status status,
                          const char *words) {
    const struct rank *rank = stage->rank;
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++) {
        const struct call call = good_call(id);
        for (enum direction side = SENDING; side <= RECEIVING; side++) {
            if (!collective_uses(id, side))
                continue;
            CHECK_STATUS(call_issue(&call, rank, side == SENDING ? bad : stage->send,
                                    side == RECEIVING ? bad : stage->recv, rank->stream),
                         status);
            CHECK_ERROR_SAYS("tutti_%s on rank 0: %s", collective_specs[id].name,
                             side == SENDING ? "send" : "recv");
            CHECK_ERROR_SAYS("%s", words);
        }
    }
}

static void null_pointers(const struct stage *stage) {
    refuse_buffer(stage, NULL, TUTTI_ERR_ARGUMENT, "NULL");
}

static void misaligned_pointers(const struct stage *stage) {
    refuse_buffer(stage, stage->send + BYTES / 4 + 1, TUTTI_ERR_ARGUMENT, "aligned");
    refuse_buffer(stage, stage->send + BYTES / 4 + 2, TUTTI_ERR_ARGUMENT, "aligned");
}

static void partial_overlaps(const struct stage *stage) {
    const size_t width = sizeof(float), share = COUNT * width;
    for (enum collective_id id = 0; id <= ALLTOALLV; id++) {
        const struct call call = good_call(id);
        const size_t sent = layout_of(&call, stage->rank, SENDING).extent * width;
        const size_t received = layout_of(&call, stage->rank, RECEIVING).extent * width;
        REFUSED(stage, call, stage->recv + width, stage->recv, ARGUMENT, "overlap");
        REFUSED(stage, call, stage->recv - sent + width, stage->recv, ARGUMENT, "overlap");
        REFUSED(stage, call, stage->recv + received - width, stage->recv, ARGUMENT, "overlap");
        /* As if in place, but on another rank's share. */
        if (received > share)
            REFUSED(stage, call, stage->recv + share, stage->recv, ARGUMENT, "overlap");
        if (sent > share)
            REFUSED(stage, call, stage->send, stage->send + share, ARGUMENT, "overlap");
    }
    const struct call never_in_place = good_call(ALLTOALLV);
    REFUSED(stage, never_in_place, stage->recv, stage->recv, ARGUMENT, "overlap");
}

#define REFUSED_CALL(call, status, words)                                                          \
    (CHECK_STATUS(call, TUTTI_ERR_##status), CHECK_ERROR_SAYS(words))

static void refuse_shares(const struct stage *stage, const size_t *counts, const size_t *offsets,
                          bool only_if_written, tutti_status status) {
    static const size_t good[] = {4, 4, 4};
    tutti_comm *comm = stage->rank->comm;
    void *send = stage->send, *recv = stage->recv, *stream = stage->rank->stream;
    const tutti_type type = TUTTI_F32;
    CHECK_STATUS(tutti_gatherv(comm, send, recv, counts, offsets, type, 0, stream), status);
    CHECK_STATUS(tutti_allgatherv(comm, send, recv, counts, offsets, type, stream), status);
    CHECK_STATUS(tutti_alltoallv(comm, send, good, NULL, recv, counts, offsets, type, stream),
                 status);
    if (only_if_written)
        return;
    CHECK_STATUS(tutti_scatterv(comm, send, recv, counts, offsets, type, 0, stream), status);
    CHECK_STATUS(tutti_reduce_scatterv(comm, send, recv, counts, offsets, type, TUTTI_SUM, stream),
                 status);
    CHECK_STATUS(tutti_alltoallv(comm, send, counts, offsets, recv, good, NULL, type, stream),
                 status);
}

static void bad_shares(const struct stage *stage) {
    static const size_t counts[] = {4, 4, 4}, overlapping[] = {10, 0, 7};
    /* The second is 64 bytes, once it has wrapped around. */
    static const size_t far[] = {0, 4, SIZE_MAX - 1}, wrapping[] = {0, 4, SIZE_MAX / 4 + 17};
    refuse_shares(stage, NULL, NULL, false, TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("counts");
    refuse_shares(stage, counts, overlapping, true, TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("ranks 0 and 2 overlap");
    refuse_shares(stage, counts, far, false, TUTTI_ERR_LENGTH);
    refuse_shares(stage, counts, wrapping, false, TUTTI_ERR_LENGTH);
}

static void bad_scaled_sums(const struct stage *stage) {
    tutti_comm *comm = stage->rank->comm;
    const tutti_scalar_place host = TUTTI_SCALAR_HOST;
    const float half = 0.5F;
    tutti_op op = TUTTI_SUM;
    REFUSED_CALL(tutti_op_create_scaled_sum(NULL, &half, TUTTI_F32, host, &op), ARGUMENT, "NULL");
    REFUSED_CALL(tutti_op_create_scaled_sum(comm, NULL, TUTTI_F32, host, &op), ARGUMENT, "scalar");
    REFUSED_CALL(tutti_op_create_scaled_sum(comm, &half, TUTTI_F32, host, NULL), ARGUMENT, "op is");
    REFUSED_CALL(tutti_op_create_scaled_sum(comm, &half, (tutti_type)TYPE_COUNT, host, &op),
                 ARGUMENT, "type");
    REFUSED_CALL(tutti_op_create_scaled_sum(comm, &half, TUTTI_F32, (tutti_scalar_place)2, &op),
                 ARGUMENT, "place");
    REFUSED_CALL(
        tutti_op_create_scaled_sum(comm, stage->send + 1, TUTTI_F32, TUTTI_SCALAR_DEVICE, &op),
        ARGUMENT, "aligned");
    CHECK(op == TUTTI_SUM);
    REFUSED_CALL(tutti_op_destroy(NULL, 256), ARGUMENT, "NULL");
    REFUSED_CALL(tutti_op_destroy(comm, TUTTI_SUM), ARGUMENT, "operation");
    REFUSED_CALL(tutti_op_destroy(comm, INT32_MAX), ARGUMENT, "operation");
}

static struct call scaled_call(const struct stage *stage, const void *scalar) {
    struct call call = good_call(ALLREDUCE);
    CHECK_OK(tutti_op_create_scaled_sum(stage->rank->comm, scalar, call.type, TUTTI_SCALAR_DEVICE,
                                        &call.op));
    CHECK(call.op >= 256);
    return call;
}

static void unfitting_operations(const struct stage *stage) {
    struct call call = scaled_call(stage, stage->send);
    call.type = TUTTI_I32;
    REFUSED(stage, call, stage->send, stage->recv, ARGUMENT, "made for f32");
    call.type = TUTTI_F32;
    REFUSED(stage, call, stage->recv, stage->send, ARGUMENT, "inside recv");
    CHECK_OK(tutti_op_destroy(stage->rank->comm, call.op));
    REFUSED(stage, call, stage->send, stage->recv, ARGUMENT, "operation");
    REFUSED_CALL(tutti_op_destroy(stage->rank->comm, call.op), ARGUMENT, "operation");
}

static void pageable_scalar(const struct stage *stage) {
    const float half = 0.5F;
    const struct call call = scaled_call(stage, &half);
    REFUSED(stage, call, stage->send, stage->recv, DEVICE_MISMATCH, "scalar");
    CHECK_OK(tutti_op_destroy(stage->rank->comm, call.op));
}

static void split_without_a_result(const struct stage *stage) {
    REFUSED_CALL(tutti_comm_split(stage->rank->comm, 0, 0, NULL, NULL), ARGUMENT, "NULL");
}

static void unknown_types(const struct stage *stage) {
    static const int values[] = {-1, TYPE_COUNT, 256 + TUTTI_F32};
    for (size_t i = 0; i < CALL_KIND_COUNT * LENGTH(values); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(values)));
        call.type = (tutti_type)values[i % LENGTH(values)];
        if (call.collective == BARRIER)
            continue;
        REFUSED(stage, call, stage->send, stage->recv, ARGUMENT, "type");
        call.count = 0;
        REFUSED(stage, call, NULL, NULL, ARGUMENT, "type");
    }
}

static void bad_operations(const struct stage *stage) {
    static const tutti_op unknown[] = {-1, OP_COUNT, 256, INT32_MAX};
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        struct call call = good_call(id);
        if (!collective_specs[id].reduces)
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
    for (size_t i = 0; i < CALL_KIND_COUNT * LENGTH(roots); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(roots)));
        call.root = roots[i % LENGTH(roots)];
        if (collective_is_rooted(call.collective))
            REFUSED(stage, call, stage->send, stage->recv, RANK, "root");
        if (call.collective >= SEND)
            REFUSED(stage, call, stage->send, stage->recv, RANK, "peer");
    }
}

static void overflowing_counts(const struct stage *stage) {
    /* The second wraps around to a byte count that would fit. */
    static const size_t counts[] = {SIZE_MAX, SIZE_MAX / sizeof(float) + 1 + COUNT};
    for (size_t i = 0; i < CALL_KIND_COUNT * LENGTH(counts); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(counts)));
        call.count = counts[i % LENGTH(counts)];
        if (call.collective != BARRIER)
            REFUSED(stage, call, stage->send, stage->recv, LENGTH, "overflow");
    }
    /* One share fits, but not the root's total; a rank that is not the root must see that too. */
    for (int root = 0; root < 2; root++) {
        for (enum collective_id id = GATHER; id <= ALLTOALLV; id++) {
            const struct call call = {id, SIZE_MAX / 3 + 2, TUTTI_U8, .root = root};
            REFUSED(stage, call, stage->send, stage->recv, LENGTH, "overflow");
        }
    }
}

static void stream_on_the_host(const struct stage *stage) {
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++) {
        const struct call call = good_call(id);
        CHECK_STATUS(call_issue(&call, stage->rank, stage->send, stage->recv, stage->send),
                     TUTTI_ERR_ARGUMENT);
        CHECK_ERROR_SAYS("stream");
    }
}

static void pageable_memory(const struct stage *stage) {
    struct memory pageable = memory_create(memory_plain(TUTTI_HOST), BYTES);
    memory_fill(&pageable, FILLER);
    refuse_buffer(stage, pageable.address, TUTTI_ERR_DEVICE_MISMATCH, "");
    CHECK(memory_first_other(pageable.image, BYTES, FILLER) == BYTES);
    memory_destroy(&pageable);
}

static void far_past_the_end(const struct stage *stage) {
    const struct call call = {ALLREDUCE, (size_t)1 << 38, .type = TUTTI_F32};
    REFUSED(stage, call, stage->recv, stage->recv, LENGTH, "allocation");
}

static void one_past_the_end(const struct stage *stage) {
    struct memory fenced = memory_create(&gpu_mapped_memory, (COUNT - 1) * sizeof(float));
    refuse_buffer(stage, fenced.address, TUTTI_ERR_LENGTH, "");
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

const struct test argument_tests[] = {
    {"NULL pointers", refusals, 3, SCRIPT(null_pointers)},
    {"misaligned pointers", refusals, 3, SCRIPT(misaligned_pointers)},
    {"partial overlaps", refusals, 3, SCRIPT(partial_overlaps)},
    {"unknown types", refusals, 3, SCRIPT(unknown_types)},
    {"unknown operations, and bitwise ones on floats", refusals, 3, SCRIPT(bad_operations)},
    {"bad counts and offsets", refusals, 3, SCRIPT(bad_shares)},
    {"bad scaled sums", refusals, 3, SCRIPT(bad_scaled_sums)},
    {"operations that do not fit the call", refusals, 3, SCRIPT(unfitting_operations)},
    {"a split without a result", refusals, 3, SCRIPT(split_without_a_result)},
    {"a pageable scalar on a GPU", refusals, 3, GPU_ONLY, SCRIPT(pageable_scalar)},
    {"roots and peers out of range", refusals, 3, SCRIPT(bad_roots)},
    {"counts that overflow", refusals, 3, SCRIPT(overflowing_counts)},
    {"a stream on the host", refusals, 3, HOST_ONLY, SCRIPT(stream_on_the_host)},
    {"pageable memory on a GPU", refusals, 3, GPU_ONLY, SCRIPT(pageable_memory)},
    {"a count far past an allocation's end", refusals, 3, GPU_ONLY, SCRIPT(far_past_the_end)},
    {"a count one past a mapping's end", refusals_without_mps, 3, GPU_ONLY | LIGHT,
     SCRIPT(one_past_the_end)},
    {0},
};
