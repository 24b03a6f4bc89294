/* The parts of making a routed call's plan that the host and the kernels share. */
#ifndef DEVICE_ROUTED_PLAN_H
#define DEVICE_ROUTED_PLAN_H

#include "device/routed_args.h"

ROUTED_FUNCTION struct bad_input bad_input_of(uint32_t kind, int rank, uint64_t first,
                                              uint64_t second) {
    struct bad_input bad = {kind, (uint32_t)rank, first, second};
    return bad;
}

#define GOOD_INPUT bad_input_of(0, 0, 0, 0)

ROUTED_FUNCTION struct routed_summary *summary_at(const struct routed_args *args, char *all,
                                                  int rank) {
    return (struct routed_summary *)(all + (size_t)rank * args->summary_bytes);
}

ROUTED_FUNCTION uint32_t *summary_counts(struct routed_summary *summary) {
    return (uint32_t *)(summary + 1);
}

ROUTED_FUNCTION void summary_fill(struct routed_summary *summary, struct bad_input bad,
                                  uint64_t longest, uint64_t amount) {
    summary->bad = bad;
    summary->longest = longest;
    summary->amount = amount;
}

/* Also marks the token's choices of no expert in the plan. */
ROUTED_FUNCTION struct bad_input check_token(const struct routed_args *args, uint64_t token) {
    const int64_t *experts = args->experts + token * args->choices;
    uint32_t unchosen = 0;
    for (uint32_t choice = 0; choice < args->choices; choice++) {
        int64_t expert = experts[choice];
        bool is_repeated = false;
        for (uint32_t earlier = 0; earlier < choice; earlier++)
            is_repeated |= experts[earlier] == expert;
        if (expert == -1)
            unchosen |= 1U << choice;
        else if ((uint64_t)expert >= args->num_experts)
            return bad_input_of(BAD_EXPERT, args->rank, token, (uint64_t)expert);
        else if (is_repeated)
            return bad_input_of(BAD_REPEAT, args->rank, token, (uint64_t)expert);
    }
    for (uint32_t choice = 0; unchosen; choice++, unchosen >>= 1)
        if (unchosen & 1)
            plan_choices(args)[token * args->choices + choice].expert = NO_ROW;
    return GOOD_INPUT;
}

/* For every expert, and then place_run for every expert. */
ROUTED_FUNCTION void measure_run(const struct routed_args *args, uint32_t expert) {
    uint64_t count = 0, before = 0;
    for (int rank = 0; rank < args->ranks; rank++) {
        before = rank == args->rank ? count : before;
        count += summary_counts(summary_at(args, args->summaries, rank))[expert];
    }
    expert_runs(args)[expert].count = (uint32_t)routed_min(count, UINT32_MAX);
    expert_runs(args)[expert].own = (uint32_t)before;
}

/* Of the rank's experts below `end`, with their padding. */
ROUTED_FUNCTION uint64_t rows_before(const struct routed_args *args, int rank, uint32_t end) {
    const struct expert_run *runs = expert_runs(args);
    uint64_t rows = 0;
    for (uint32_t expert = (uint32_t)rank * experts_per_rank(args); expert < end; expert++)
        rows += args->alignment > 1 ? padded_count(args, runs[expert].count) : runs[expert].count;
    return rows;
}

ROUTED_FUNCTION void place_run(const struct routed_args *args, uint32_t expert) {
    struct expert_run *run = expert_runs(args) + expert;
    int rank = (int)(expert / experts_per_rank(args));
    run->first = (uint32_t)rows_before(args, rank, expert);
    run->own += run->first;
    if (rank == args->rank)
        args->counts[expert % experts_per_rank(args)] = (int32_t)run->count;
}

/* Every rank finds the same. Only measure_run must have come before. */
ROUTED_FUNCTION struct bad_input check_rank(const struct routed_args *args, int rank) {
    const struct routed_summary *summary = summary_at(args, args->summaries, rank);
    if (summary->bad.kind || args->kind == ROUTED_ALLTOALLV)
        return summary->bad;
    uint64_t rows = rows_before(args, rank, (uint32_t)(rank + 1) * experts_per_rank(args));
    uint64_t capacity = rank == args->rank ? args->capacity : summary->amount;
    return rows > capacity ? bad_input_of(BAD_ROWS, rank, rows, capacity) : GOOD_INPUT;
}

/* Places the shares of one side, whose counts are `stride` words apart. If they do not fit, they
   are all empty. Gives their sum. */
ROUTED_FUNCTION uint64_t place_shares(const struct routed_args *args, bool received,
                                      const uint64_t *counts, size_t stride) {
    uint64_t *offsets = plan_offsets(args, received), sum = 0;
    for (int rank = 0; rank < args->ranks; rank++)
        sum += routed_min(counts[(size_t)rank * stride], UINT64_MAX - sum);
    uint64_t size = sum <= (received ? args->capacity : args->length) ? args->row_bytes : 0;
    uint64_t offset = offsets[0] = 0;
    for (int rank = 0; rank < args->ranks; rank++)
        offsets[rank + 1] = offset += counts[(size_t)rank * stride] * size;
    return sum;
}

ROUTED_FUNCTION void summarise_shares(const struct routed_args *args) {
    uint64_t sum = place_shares(args, false, args->send_counts, 1), most = 0;
    for (int rank = 0; rank < args->ranks; rank++)
        most = args->send_counts[rank] > most ? args->send_counts[rank] : most;
    struct bad_input bad = GOOD_INPUT;
    if (sum > args->length)
        bad = bad_input_of(BAD_SENT, args->rank, sum, args->length);
    else if (args->bound > 0 && most > args->bound)
        bad = bad_input_of(BAD_COUNT, args->rank, most, args->bound);
    for (int rank = 0; rank < args->ranks; rank++)
        summary_fill(summary_at(args, args->sent_summaries, rank), bad, most * args->row_bytes,
                     args->send_counts[rank]);
}

/* The last step, with what check_rank found first. Only this rank knows if its shares received do
   not fit. */
ROUTED_FUNCTION struct bad_input finish_plan(const struct routed_args *args, struct bad_input bad) {
    uint64_t longest = 0;
    for (int rank = 0; rank < args->ranks; rank++) {
        uint64_t own = summary_at(args, args->summaries, rank)->longest;
        longest = own > longest ? own : longest;
    }
    args->plan->check = bad.kind ? 0 : args->check;
    args->plan->longest = bad.kind ? 0 : longest;
    if (args->kind != ROUTED_ALLTOALLV) {
        for (uint32_t expert = 0; bad.kind && expert < experts_per_rank(args); expert++)
            args->counts[expert] = 0;
        return bad;
    }
    const uint64_t *amounts = &summary_at(args, args->summaries, 0)->amount;
    const size_t stride = args->summary_bytes / sizeof *amounts;
    uint64_t sum = place_shares(args, true, amounts, stride);
    if (!bad.kind && sum > args->capacity)
        bad = bad_input_of(BAD_RECEIVED, args->rank, sum, args->capacity);
    for (int rank = 0; rank < args->ranks; rank++)
        args->recv_counts[rank] = bad.kind ? 0 : amounts[(size_t)rank * stride];
    return bad;
}

#endif
