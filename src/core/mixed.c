/* The recipe of the mixed calls. A piece at a time, the inputs are encoded and go to the rank that
   sums them, and the results are encoded and gathered. An input is rounded only once, so no sum is
   made on the way, not even within a node. */
#include "base/numbers.h"
#include "core/composed.h"

/* Some elements of each rank's share of the caller's buffers. */
struct piece {
    size_t first;        /* of a buffer's first share */
    size_t count, total; /* in a share, and in all; only an allreduce has short shares */
    size_t stride;       /* from one share to the next */
};

/* How the inputs of a reduction travel, or else the results. */
static tutti_type format_of(const struct signature *signature, bool of_results) {
    if (signature->wire != TUTTI_WIRE_EXACT)
        return signature->wire == TUTTI_WIRE_INT8 ? INT8_BLOCKS : TUTTI_BF16;
    bool is_widened = signature->kind == ALLGATHER_MIXED && signature->recv_type == TUTTI_F32;
    return of_results && !is_widened ? signature->recv_type : signature->type;
}

static size_t block_bytes(tutti_type format) {
    return INT8_BLOCK * tutti_type_size(format) + (format == INT8_BLOCKS ? sizeof(float) : 0);
}

static size_t encoded_bytes(tutti_type format, size_t count) {
    return round_up(divide_up(count, INT8_BLOCK) * block_bytes(format), COMPOSER_ALIGNMENT);
}

static const char *input_at(const struct call *call, size_t element) {
    return (const char *)call->send + element * tutti_type_size(call->signature.type);
}

static char *output_at(const struct call *call, size_t element) {
    return (char *)call->recv + element * tutti_type_size(call->signature.recv_type);
}

/* Sends each rank its share. Gives the conversion that sums what came, but for its output. */
static struct convert_args scatter(struct composition *composition, struct piece piece) {
    const struct call *call = composition->call;
    const struct signature *signature = &call->signature;
    int ranks = composition->composer->ranks;
    tutti_type format = format_of(signature, false);
    size_t bytes = encoded_bytes(format, piece.count),
           before = min_size((size_t)composition->composer->rank * piece.count, piece.total);
    char *outgoing = composed_area(composition, 0), *incoming = composed_area(composition, 1);
    composed_convert(composition,
                     &(struct convert_args){input_at(call, piece.first), outgoing,
                                            piece.stride * tutti_type_size(signature->type), bytes,
                                            piece.count, piece.total, .terms = 1, .divisor = 1,
                                            signature->type, format});
    composed_move(composition, ALLTOALL, outgoing, incoming, bytes);
    return (struct convert_args){incoming,
                                 .from_stride = bytes,
                                 .count = piece.count,
                                 .total = min_size(piece.count, piece.total - before),
                                 .terms = ranks,
                                 .divisor = signature->op == TUTTI_AVG ? ranks : 1,
                                 .from_format = format};
}

/* `own` makes this rank's share. That too is decoded, so that all ranks get the same bits. */
static void gather(struct composition *composition, struct piece piece, struct convert_args own) {
    const struct call *call = composition->call;
    tutti_type type = call->signature.recv_type, format = format_of(&call->signature, true);
    size_t bytes = encoded_bytes(format, piece.count);
    char *all = composed_area(composition, 0);
    own.to = all + (size_t)composition->composer->rank * bytes;
    own.to_format = format;
    composed_convert(composition, &own);
    composed_move(composition, ALLGATHER, own.to, all, bytes);
    composed_convert(composition,
                     &(struct convert_args){all, output_at(call, piece.first), bytes,
                                            piece.stride * tutti_type_size(type), piece.count,
                                            piece.total, .terms = 1, .divisor = 1, format, type});
}

/* Of `count` elements of the call, from `first` on. */
static void run_piece(struct composition *composition, size_t first, size_t count) {
    const struct call *call = composition->call;
    const struct signature *signature = &call->signature;
    size_t ranks = (size_t)composition->composer->ranks;
    struct piece piece = {first, count, count * ranks, signature->count};
    if (signature->kind == ALLREDUCE_MIXED) {
        size_t share = round_up(divide_up(count, ranks), INT8_BLOCK);
        piece = (struct piece){first, share, count, share};
        gather(composition, piece, scatter(composition, piece));
    } else if (signature->kind == REDUCE_SCATTER_MIXED) {
        struct convert_args sum = scatter(composition, piece);
        sum.to = output_at(call, first);
        sum.to_format = signature->recv_type;
        composed_convert(composition, &sum);
    } else {
        gather(composition, piece,
               (struct convert_args){input_at(call, first), .count = count, .total = count,
                                     .terms = 1, .divisor = 1, .from_format = signature->type});
    }
}

/* Pieces are whole blocks, and about equally long. */
static size_t piece_count_of(const struct composer *composer, const struct signature *signature) {
    size_t ranks = (size_t)composer->ranks;
    size_t room = round_down(composer->area_bytes / ranks, COMPOSER_ALIGNMENT);
    size_t most = room / block_bytes(format_of(signature, signature->kind == ALLGATHER_MIXED));
    if (signature->kind == ALLREDUCE_MIXED)
        most = ranks * min_size(most, room / block_bytes(format_of(signature, true)));
    size_t blocks = divide_up(signature->count, INT8_BLOCK);
    return divide_up(blocks, divide_up(blocks, most)) * INT8_BLOCK;
}

static void run_plain_call(struct composition *composition) {
    const struct call *call = composition->call;
    const struct signature *signature = &call->signature;
    collective kind = signature->kind == ALLREDUCE_MIXED        ? ALLREDUCE
                      : signature->kind == REDUCE_SCATTER_MIXED ? REDUCE_SCATTER
                                                                : ALLGATHER;
    composed_phase(composition,
                   (struct call){{kind, signature->type, signature->op, .count = signature->count},
                                 call->bytes,
                                 call->send,
                                 call->recv,
                                 call->send_bytes,
                                 call->recv_bytes,
                                 .send_region = call->send_region,
                                 .recv_region = call->recv_region});
}

void mixed_compose(struct composition *composition) {
    const struct signature *signature = &composition->call->signature;
    size_t count = signature->count;
    if (count == 0 ||
        (signature->wire == TUTTI_WIRE_EXACT && signature->type == signature->recv_type)) {
        run_plain_call(composition);
        return;
    }
    size_t step = piece_count_of(composition->composer, signature);
    for (size_t first = 0; first < count && composition->status == TUTTI_OK; first += step)
        run_piece(composition, first, min_size(step, count - first));
}
