/* The local work of routed calls, in host memory. */
#include "device/host/routed.h"

#include <string.h>

#include "device/routed_plan.h"

static tutti_status report(const struct routed_args *args, struct bad_input bad) {
    if (!bad.kind)
        return TUTTI_OK;
    if (!abort_page_has_fault(args->abort_page)) {
        __atomic_store_n(&args->abort_page->failed, 1, __ATOMIC_SEQ_CST);
        struct fault *fault = &args->abort_page->fault;
        fault->theirs = bad.first;
        fault->ours = bad.second;
        __atomic_store_n(&fault->kind, (uint64_t)bad.rank << 32 | bad.kind, __ATOMIC_RELEASE);
    }
    return TUTTI_ERR_ABORTED;
}

static void summarise_choices(const struct routed_args *args) {
    struct routed_summary *summary = summary_at(args, args->sent_summaries, 0);
    uint32_t *counts = memset(summary_counts(summary), 0, args->num_experts * sizeof *counts);
    struct bad_input bad = GOOD_INPUT;
    for (uint64_t token = 0; token < args->length && !bad.kind; token++)
        bad = check_token(args, token);
    for (uint64_t i = 0; i < args->length * args->choices && !bad.kind; i++)
        if (args->experts[i] >= 0)
            plan_choices(args)[i] =
                (struct expert_choice){(uint32_t)args->experts[i], counts[args->experts[i]]++};
    summary_fill(summary, bad, args->length, args->capacity);
}

static tutti_status make_plan(const struct routed_args *args) {
    struct bad_input bad = GOOD_INPUT;
    for (uint32_t expert = 0; expert < args->num_experts; expert++)
        measure_run(args, expert);
    for (uint32_t expert = 0; expert < args->num_experts; expert++)
        place_run(args, expert);
    for (int rank = 0; rank < args->ranks && !bad.kind; rank++)
        bad = check_rank(args, rank);
    return report(args, finish_plan(args, bad));
}

static void clear_rows(const struct routed_args *args, uint64_t first, uint64_t end, bool data) {
    if (first >= end || end > args->capacity)
        return;
    if (data)
        memset(args->to + first * args->row_bytes, 0, (end - first) * args->row_bytes);
    if (data && args->scale_bytes)
        memset(args->row_scales + first * args->scale_bytes, 0, (end - first) * args->scale_bytes);
    if (args->row_choices)
        memset(args->row_choices + first, -1, (end - first) * sizeof *args->row_choices);
}

static void clear_padding(const struct routed_args *args) {
    const struct expert_run *runs = expert_runs(args) + (size_t)args->rank * experts_per_rank(args);
    for (const struct expert_run *run = runs; run < runs + experts_per_rank(args); run++)
        clear_rows(args, (uint64_t)run->first + run->count,
                   run->first + padded_count(args, run->count), true);
    clear_rows(args, plan_end(args), args->capacity, args->clears_unused);
}

/* One rank's message, in a step. */
struct slot {
    uint64_t *header;
    char *piece;
};

static struct slot slot_of(const struct step_args *args, bool out, int peer, uint32_t index) {
    const struct routed_step *step = &args->step;
    char *message = out ? step->out + (size_t)peer * step->out_stride
                        : (char *)step->in + (size_t)peer * step->in_stride;
    return (struct slot){(uint64_t *)(message + (size_t)index * args->layout.header_bytes),
                         message + args->layout.pieces_at + (size_t)index * args->layout.piece};
}

typedef void unit_work(reduce_level level, const struct step_args *args, uint32_t slot,
                       uint64_t unit);

static void send_token(reduce_level level, const struct step_args *args, uint32_t slot,
                       uint64_t unit) {
    const struct routed_args *call = &args->call;
    struct token_piece piece = token_piece_of(call, &args->layout, unit);
    struct slot out = slot_of(args, true, 0, slot);
    for (uint32_t choice = 0; choice < call->choices; choice++)
        out.header[choice] = plan_entry(call, piece.token, choice);
    if (piece.token < call->length)
        memcpy(out.piece,
               (piece.is_scales ? call->scales : call->from) + piece.token * piece.stride +
                   piece.offset,
               (size_t)piece.bytes);
}

static void take_token(reduce_level level, const struct step_args *args, uint32_t slot,
                       uint64_t unit) {
    const struct routed_args *call = &args->call;
    struct token_piece piece = token_piece_of(call, &args->layout, unit);
    for (int peer = 0; peer < call->ranks; peer++) {
        struct slot in = slot_of(args, false, peer, slot);
        for (uint32_t choice = 0; choice < call->choices; choice++) {
            uint32_t row = (uint32_t)in.header[choice];
            if (in.header[choice] >> 32 != (uint32_t)call->rank || row >= call->capacity)
                continue;
            memcpy((piece.is_scales ? call->row_scales : call->to) + row * piece.stride +
                       piece.offset,
                   in.piece, (size_t)piece.bytes);
            if (call->row_choices)
                call->row_choices[row] = (int32_t)choice;
        }
    }
}

/* The bits of 1.0F. */
#define UNIT_WEIGHT 0x3f800000U

static void ask_for_sums(reduce_level level, const struct step_args *args, uint32_t slot,
                         uint64_t unit) {
    const struct routed_args *call = &args->call;
    uint64_t token = token_piece_of(call, &args->layout, unit).token;
    for (uint32_t choice = 0; choice < call->choices; choice++) {
        uint64_t entry = plan_entry(call, token, choice);
        uint32_t weight = UNIT_WEIGHT;
        if (call->weights && token < call->length)
            memcpy(&weight, &call->weights[token * call->choices + choice], sizeof weight);
        for (int peer = 0; peer < call->ranks; peer++)
            slot_of(args, true, peer, slot).header[choice] =
                SLOT_ENTRY(entry >> 32 == (uint32_t)peer ? (uint32_t)entry : NO_ROW, weight);
    }
}

struct weighted_sum {
    reduce_level level;
    tutti_type type;
    size_t count, terms;
    float values[MAX_PIECE_BYTES / sizeof(uint16_t)];
};

static void sum_begin(struct weighted_sum *sum, reduce_level level, tutti_type type, int bytes) {
    sum->level = level;
    sum->type = type;
    sum->count = (size_t)bytes / tutti_type_size(type);
    sum->terms = 0;
    memset(sum->values, 0, sum->count * sizeof(float));
}

static void sum_convert(const struct weighted_sum *sum, void *to, tutti_type to_type,
                        const void *from, tutti_type from_type) {
    reduce_host_convert(sum->level, &(struct convert_args){from, to, 0, 0, sum->count, sum->count,
                                                           1, 1, from_type, to_type});
}

static void sum_add(struct weighted_sum *sum, const char *piece, uint32_t weight) {
    float term[MAX_PIECE_BYTES / sizeof(uint16_t)];
    sum_convert(sum, term, TUTTI_F32, piece, sum->type);
    reduce_host_scaled(sum->level, TUTTI_F32, sum->values, (const void *[]){sum->values, term},
                       (uint64_t[]){UNIT_WEIGHT, weight}, 2, sum->count);
    sum->terms++;
}

static void send_sums(reduce_level level, const struct step_args *args, uint32_t slot,
                      uint64_t unit) {
    const struct routed_args *call = &args->call;
    struct token_piece piece = token_piece_of(call, &args->layout, unit);
    struct weighted_sum sum;
    sum_begin(&sum, level, call->type, piece.bytes);
    for (int peer = 0; peer < call->ranks; peer++) {
        const uint64_t *header = slot_of(args, false, peer, slot).header;
        for (uint32_t choice = 0; choice < call->choices; choice++)
            if ((uint32_t)header[choice] < call->capacity)
                sum_add(&sum, call->from + (uint32_t)header[choice] * piece.stride + piece.offset,
                        (uint32_t)(header[choice] >> 32));
        if (sum.terms == 0)
            continue;
        sum_convert(&sum, slot_of(args, true, peer, slot).piece, call->type, sum.values, TUTTI_F32);
        sum_begin(&sum, level, call->type, piece.bytes);
    }
}

static void take_sums(reduce_level level, const struct step_args *args, uint32_t slot,
                      uint64_t unit) {
    const struct routed_args *call = &args->call;
    struct token_piece piece = token_piece_of(call, &args->layout, unit);
    struct weighted_sum sum;
    if (piece.token >= call->length)
        return;
    sum_begin(&sum, level, call->type, piece.bytes);
    for (uint64_t least = 0, next;; least = next + 1) {
        next = NO_ROW;
        for (uint32_t choice = 0; choice < call->choices; choice++) {
            uint64_t rank = plan_entry(call, piece.token, choice) >> 32;
            next = rank >= least && rank < next ? rank : next;
        }
        if (next == NO_ROW)
            break;
        sum_add(&sum, slot_of(args, false, (int)next, slot).piece, UNIT_WEIGHT);
    }
    sum_convert(&sum, call->to + piece.token * piece.stride + piece.offset, call->type, sum.values,
                TUTTI_F32);
}

static void move_shares(const struct step_args *args, bool received, uint32_t slot, uint64_t unit) {
    for (int peer = 0; peer < args->call.ranks; peer++) {
        uint64_t offset;
        size_t bytes =
            (size_t)share_piece(&args->call, &args->layout, received, peer, unit, &offset);
        char *piece = slot_of(args, !received, peer, slot).piece;
        if (bytes > 0 && received)
            memcpy(args->call.to + offset, piece, bytes);
        else if (bytes > 0)
            memcpy(piece, args->call.from + offset, bytes);
    }
}

static void send_shares(reduce_level level, const struct step_args *args, uint32_t slot,
                        uint64_t unit) {
    move_shares(args, false, slot, unit);
}

static void take_shares(reduce_level level, const struct step_args *args, uint32_t slot,
                        uint64_t unit) {
    move_shares(args, true, slot, unit);
}

static tutti_status run_step(reduce_level level, const struct step_args *args) {
    enum { AGES = 3 };
    static unit_work *const works[][AGES] = {
        [ROUTED_DISPATCH] = {send_token, take_token},
        [ROUTED_COMBINE] = {ask_for_sums, send_sums, take_sums},
        [ROUTED_ALLTOALLV] = {send_shares, take_shares}};
    const struct routed_args *call = &args->call;
    if (call->plan->check != call->check)
        return report(call, bad_input_of(BAD_PLAN, call->rank, 0, 0));
    if (call->kind == ROUTED_DISPATCH && args->step.number == 0)
        clear_padding(call);
    for (unsigned age = 0; age < AGES; age++) {
        uint64_t first;
        if (works[call->kind][age] && step_first_unit(&args->step, age, &first))
            for (uint32_t slot = 0; slot < args->layout.slots; slot++)
                works[call->kind][age](level, args, slot, first + slot);
    }
    return TUTTI_OK;
}

tutti_status host_routed_run(reduce_level level, enum routed_work work,
                             const struct step_args *args) {
    if (work != ROUTED_SUMMARISE)
        return work == ROUTED_PLAN ? make_plan(&args->call) : run_step(level, args);
    (args->call.kind == ROUTED_ALLTOALLV ? summarise_shares : summarise_choices)(&args->call);
    return TUTTI_OK;
}
