/* A bad call is refused with its status and a sentence. It writes nothing and takes no number. */
#include <math.h>

#include "api/suite.h"
#include "support/gpu.h"
#include "support/layout.h"
#include "support/worker.h"

enum { BYTES = 8192, FILLER = 0x11 };

/* What a bad call is made from: room for any good call of COUNT elements. */
enum { COUNT = 64 };
struct fixture {
    struct rank *rank;
    unsigned char *send, *recv;
};

struct script {
    void (*make_bad_calls)(const struct fixture *fixture);
};

/* Only rank 0 makes the bad calls. Had one taken a number, the next good call would mismatch. */
static void refusals(struct rank *rank) {
    const struct script *script = rank->data;
    struct memory memory = memory_create(memory_plain(rank->device), BYTES);
    memory_fill(&memory, FILLER);
    if (rank->index == 0)
        script->make_bad_calls(&(struct fixture){rank, memory.address, memory.address + BYTES / 2});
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

#define REFUSED(fixture, call, send, recv, status, words)                                          \
    (CHECK_STATUS(call_issue(&(call), (fixture)->rank, send, recv, (fixture)->rank->stream),       \
                  TUTTI_ERR_##status),                                                             \
     CHECK_ERROR_SAYS(words))

/* Passes `bad` for each buffer of each kind of call in turn. */
static void refuse_buffer(const struct fixture *fixture, void *bad, tutti_status status,
                          const char *words) {
    const struct rank *rank = fixture->rank;
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++) {
        const struct call call = good_call(id);
        for (enum direction side = SENDING; side <= RECEIVING; side++) {
            if (!collective_uses(id, side))
                continue;
            CHECK_STATUS(call_issue(&call, rank, side == SENDING ? bad : fixture->send,
                                    side == RECEIVING ? bad : fixture->recv, rank->stream),
                         status);
            CHECK_ERROR_SAYS("tutti_%s on rank 0: %s", collective_specs[id].name,
                             side == SENDING ? "send" : "recv");
            CHECK_ERROR_SAYS("%s", words);
        }
    }
}

static void null_pointers(const struct fixture *fixture) {
    refuse_buffer(fixture, NULL, TUTTI_ERR_ARGUMENT, "NULL");
}

static void misaligned_pointers(const struct fixture *fixture) {
    refuse_buffer(fixture, fixture->send + BYTES / 4 + 1, TUTTI_ERR_ARGUMENT, "aligned");
    refuse_buffer(fixture, fixture->send + BYTES / 4 + 2, TUTTI_ERR_ARGUMENT, "aligned");
}

static void partial_overlaps(const struct fixture *fixture) {
    const size_t width = sizeof(float), share = COUNT * width;
    for (enum collective_id id = 0; id <= ALLTOALLV; id++) {
        const struct call call = good_call(id);
        const size_t sent = layout_of(&call, fixture->rank, SENDING).extent * width;
        const size_t received = layout_of(&call, fixture->rank, RECEIVING).extent * width;
        REFUSED(fixture, call, fixture->recv + width, fixture->recv, ARGUMENT, "overlap");
        REFUSED(fixture, call, fixture->recv - sent + width, fixture->recv, ARGUMENT, "overlap");
        REFUSED(fixture, call, fixture->recv + received - width, fixture->recv, ARGUMENT,
                "overlap");
        /* As if in place, but on another rank's share. */
        if (received > share)
            REFUSED(fixture, call, fixture->recv + share, fixture->recv, ARGUMENT, "overlap");
        if (sent > share)
            REFUSED(fixture, call, fixture->send, fixture->send + share, ARGUMENT, "overlap");
    }
    const struct call never_in_place = good_call(ALLTOALLV);
    REFUSED(fixture, never_in_place, fixture->recv, fixture->recv, ARGUMENT, "overlap");
}

#define REFUSED_CALL(call, status, words)                                                          \
    (CHECK_STATUS(call, TUTTI_ERR_##status), CHECK_ERROR_SAYS(words))

static void refuse_shares(const struct fixture *fixture, const size_t *counts,
                          const size_t *offsets, bool only_if_written, tutti_status status) {
    static const size_t good[] = {4, 4, 4};
    tutti_comm *comm = fixture->rank->comm;
    void *send = fixture->send, *recv = fixture->recv, *stream = fixture->rank->stream;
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

static void bad_shares(const struct fixture *fixture) {
    static const size_t counts[] = {4, 4, 4}, overlapping[] = {10, 0, 7};
    /* The second is 64 bytes, once it has wrapped around. */
    static const size_t far[] = {0, 4, SIZE_MAX - 1}, wrapping[] = {0, 4, SIZE_MAX / 4 + 17};
    refuse_shares(fixture, NULL, NULL, false, TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("counts");
    refuse_shares(fixture, counts, overlapping, true, TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("ranks 0 and 2 overlap");
    refuse_shares(fixture, counts, far, false, TUTTI_ERR_LENGTH);
    refuse_shares(fixture, counts, wrapping, false, TUTTI_ERR_LENGTH);
}

static void bad_scaled_sums(const struct fixture *fixture) {
    tutti_comm *comm = fixture->rank->comm;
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
        tutti_op_create_scaled_sum(comm, fixture->send + 1, TUTTI_F32, TUTTI_SCALAR_DEVICE, &op),
        ARGUMENT, "aligned");
    CHECK(op == TUTTI_SUM);
    REFUSED_CALL(tutti_op_destroy(NULL, 256), ARGUMENT, "NULL");
    REFUSED_CALL(tutti_op_destroy(comm, TUTTI_SUM), ARGUMENT, "operation");
    REFUSED_CALL(tutti_op_destroy(comm, INT32_MAX), ARGUMENT, "operation");
}

static struct call scaled_call(const struct fixture *fixture, const void *scalar) {
    struct call call = good_call(ALLREDUCE);
    CHECK_OK(tutti_op_create_scaled_sum(fixture->rank->comm, scalar, call.type, TUTTI_SCALAR_DEVICE,
                                        &call.op));
    CHECK(call.op >= 256);
    return call;
}

static void unfitting_operations(const struct fixture *fixture) {
    struct call call = scaled_call(fixture, fixture->send);
    call.type = TUTTI_I32;
    REFUSED(fixture, call, fixture->send, fixture->recv, ARGUMENT, "made for f32");
    call.type = TUTTI_F32;
    REFUSED(fixture, call, fixture->recv, fixture->send, ARGUMENT, "inside recv");
    CHECK_OK(tutti_op_destroy(fixture->rank->comm, call.op));
    REFUSED(fixture, call, fixture->send, fixture->recv, ARGUMENT, "operation");
    REFUSED_CALL(tutti_op_destroy(fixture->rank->comm, call.op), ARGUMENT, "operation");
}

static void pageable_scalar(const struct fixture *fixture) {
    const float half = 0.5F;
    const struct call call = scaled_call(fixture, &half);
    REFUSED(fixture, call, fixture->send, fixture->recv, DEVICE_MISMATCH, "scalar");
    CHECK_OK(tutti_op_destroy(fixture->rank->comm, call.op));
}

static void split_without_a_result(const struct fixture *fixture) {
    REFUSED_CALL(tutti_comm_split(fixture->rank->comm, 0, 0, NULL, NULL), ARGUMENT, "NULL");
}

static void unknown_types(const struct fixture *fixture) {
    static const int values[] = {-1, TYPE_COUNT, 256 + TUTTI_F32};
    for (size_t i = 0; i < CALL_KIND_COUNT * LENGTH(values); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(values)));
        call.type = (tutti_type)values[i % LENGTH(values)];
        if (call.collective == BARRIER)
            continue;
        REFUSED(fixture, call, fixture->send, fixture->recv, ARGUMENT, "type");
        call.count = 0;
        REFUSED(fixture, call, NULL, NULL, ARGUMENT, "type");
    }
}

static void bad_operations(const struct fixture *fixture) {
    static const tutti_op unknown[] = {-1, OP_COUNT, 256, INT32_MAX};
    for (enum collective_id id = 0; id < COLLECTIVE_COUNT; id++) {
        struct call call = good_call(id);
        if (!collective_specs[id].reduces)
            continue;
        for (size_t i = 0; i < LENGTH(unknown); i++) {
            call.op = unknown[i];
            REFUSED(fixture, call, fixture->send, fixture->recv, ARGUMENT, "operation");
        }
        for (call.type = TUTTI_F16; call.type <= TUTTI_F8E5M2; call.type++)
            for (call.op = TUTTI_BAND; call.op <= TUTTI_BXOR; call.op++)
                REFUSED(fixture, call, fixture->send, fixture->recv, ARGUMENT, "integer");
    }
}

static void bad_roots(const struct fixture *fixture) {
    const int roots[] = {-1, fixture->rank->size, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < CALL_KIND_COUNT * LENGTH(roots); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(roots)));
        call.root = roots[i % LENGTH(roots)];
        if (collective_is_rooted(call.collective))
            REFUSED(fixture, call, fixture->send, fixture->recv, RANK, "root");
        if (call.collective >= SEND)
            REFUSED(fixture, call, fixture->send, fixture->recv, RANK, "peer");
    }
}

static void overflowing_counts(const struct fixture *fixture) {
    /* The second wraps around to a byte count that would fit. */
    static const size_t counts[] = {SIZE_MAX, SIZE_MAX / sizeof(float) + 1 + COUNT};
    for (size_t i = 0; i < CALL_KIND_COUNT * LENGTH(counts); i++) {
        struct call call = good_call((enum collective_id)(i / LENGTH(counts)));
        call.count = counts[i % LENGTH(counts)];
        if (call.collective != BARRIER)
            REFUSED(fixture, call, fixture->send, fixture->recv, LENGTH, "overflow");
    }
    /* One share fits, but not the root's total; a rank that is not the root must see that too. */
    for (int root = 0; root < 2; root++) {
        for (enum collective_id id = GATHER; id <= ALLTOALLV; id++) {
            const struct call call = {id, SIZE_MAX / 3 + 2, TUTTI_U8, .root = root};
            REFUSED(fixture, call, fixture->send, fixture->recv, LENGTH, "overflow");
        }
    }
}

static void stream_on_the_host(const struct fixture *fixture) {
    for (enum collective_id id = 0; id < CALL_KIND_COUNT; id++) {
        const struct call call = good_call(id);
        CHECK_STATUS(call_issue(&call, fixture->rank, fixture->send, fixture->recv, fixture->send),
                     TUTTI_ERR_ARGUMENT);
        CHECK_ERROR_SAYS("stream");
    }
}

static void pageable_memory(const struct fixture *fixture) {
    struct memory pageable = memory_create(memory_plain(TUTTI_HOST), BYTES);
    memory_fill(&pageable, FILLER);
    refuse_buffer(fixture, pageable.address, TUTTI_ERR_DEVICE_MISMATCH, "");
    CHECK(memory_first_other(pageable.image, BYTES, FILLER) == BYTES);
    memory_destroy(&pageable);
}

static void far_past_the_end(const struct fixture *fixture) {
    const struct call call = {ALLREDUCE, (size_t)1 << 38, .type = TUTTI_F32};
    REFUSED(fixture, call, fixture->recv, fixture->recv, LENGTH, "allocation");
}

static void one_past_the_end(const struct fixture *fixture) {
    struct memory fenced = memory_create(&gpu_mapped_memory, (COUNT - 1) * sizeof(float));
    refuse_buffer(fixture, fenced.address, TUTTI_ERR_LENGTH, "");
    memory_destroy(&fenced);
}

/* A norm of 2 rows, whose fields a test spoils one at a time. */
struct norm {
    void *send, *residual, *weight, *new_residual, *out;
    size_t rows, width;
    tutti_type type;
    tutti_norm options;
};

#define NORM_REFUSED(change, status, words)                                                        \
    do {                                                                                           \
        struct norm n = good;                                                                      \
        (change);                                                                                  \
        CHECK_STATUS(tutti_allreduce_rms_norm(fixture->rank->comm, n.send, n.residual, n.weight,   \
                                              n.new_residual, n.out, n.rows, n.width, n.type,      \
                                              &n.options, fixture->rank->stream),                  \
                     TUTTI_ERR_##status);                                                          \
        CHECK_ERROR_SAYS("tutti_allreduce_rms_norm on rank 0: ");                                  \
        CHECK_ERROR_SAYS(words);                                                                   \
    } while (0)

static void bad_norms(const struct fixture *fixture) {
    unsigned char *in = fixture->send, *out = fixture->recv;
    float pageable[COUNT];
    struct norm good = {in,    in + 512,   in + 1024,      out, out + 512, 2,
                        COUNT, TUTTI_BF16, TUTTI_NORM_INIT};
    good.options.fp8_out = out + 1024;
    good.options.row_scales = (float *)(out + 2048);
    NORM_REFUSED(n.width = 0, LENGTH, "width is 0");
    NORM_REFUSED(n.rows = SIZE_MAX / 8, LENGTH, "rows of width 64 overflow");
    NORM_REFUSED(n.type = TUTTI_F64, ARGUMENT, "type is f64");
    NORM_REFUSED(n.type = (tutti_type)99, ARGUMENT, "type 99");
    NORM_REFUSED(n.options.size = 0, ARGUMENT, "TUTTI_NORM_INIT");
    NORM_REFUSED(n.options.epsilon = -1, ARGUMENT, "epsilon is -1");
    NORM_REFUSED(n.options.epsilon = NAN, ARGUMENT, "epsilon is nan");
    NORM_REFUSED(n.options.weight_offset = INFINITY, ARGUMENT, "weight_offset is inf");
    NORM_REFUSED(n.send = NULL, ARGUMENT, "send is NULL");
    NORM_REFUSED(n.weight = NULL, ARGUMENT, "weight is NULL");
    NORM_REFUSED(n.new_residual = NULL, ARGUMENT, "new_residual is NULL");
    NORM_REFUSED(n.out = NULL, ARGUMENT, ": out is NULL");
    NORM_REFUSED(n.options.fp8_out = NULL, ARGUMENT, "fp8_out is NULL");
    NORM_REFUSED(n.options.row_scales = NULL, ARGUMENT, "row_scales is NULL");
    NORM_REFUSED(n.residual = in + 513, ARGUMENT, "not aligned for bf16");
    NORM_REFUSED(n.out = n.residual, ARGUMENT, "and out (");
    NORM_REFUSED(n.out = n.new_residual = n.send, ARGUMENT, "overlap");
    NORM_REFUSED(n.new_residual = in + 514, ARGUMENT, "and new_residual (");
    NORM_REFUSED(n.weight = out + 512 + 254, ARGUMENT, "weight (");
    NORM_REFUSED(n.options.fp8_out = n.send, ARGUMENT, "and fp8_out (");
    if (fixture->rank->device != TUTTI_HOST)
        NORM_REFUSED(n.weight = pageable, DEVICE_MISMATCH, "weight");
}

/* Were the call not refused, its kernel would fault, and under MPS that ends every client. */
static void refusals_without_mps(struct rank *rank) {
    if (gpu_is_under_mps())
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
    {"bad norms", refusals, 3, SCRIPT(bad_norms)},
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
