/* The kernels of a routed call's local work. None of them waits for a peer. */
#include "device/cuda/routed.cuh"

constexpr unsigned SEGMENTS = ROUTED_THREADS / COUNTED_EXPERTS;

struct PlanShared {
    uint32_t values[ROUTED_THREADS];
};

/* Gives thread 0 what check(i) finds first, for i below `count`. */
template <class Check> DEVICE bad_input find_bad_input(uint32_t count, Check check) {
    uint32_t *firsts = block_shared<PlanShared>().values, first = threadIdx.x;
    while (first < count && !check(first).kind)
        first += ROUTED_THREADS;
    firsts[threadIdx.x] = first;
    if (!__syncthreads_or(first < count) || threadIdx.x > 0)
        return GOOD_INPUT;
    for (unsigned i = 0; i < ROUTED_THREADS; i++)
        first = firsts[i] < first ? firsts[i] : first;
    return check(first);
}

/* A thread follows one expert through one segment of the choices, twice: to count its tokens, and
   to number them. That keeps their order, and needs no atomics. */
DEVICE void count_choices(const routed_args &call, uint32_t first_expert) {
    uint32_t *counts = block_shared<PlanShared>().values, count = 0;
    const uint32_t expert = first_expert + threadIdx.x % COUNTED_EXPERTS;
    const uint32_t segment = threadIdx.x / COUNTED_EXPERTS;
    const uint64_t all = expert < call.num_experts ? call.length * call.choices : 0;
    const uint32_t begin = (uint32_t)(all * segment / SEGMENTS),
                   end = (uint32_t)(all * (segment + 1) / SEGMENTS);
    const int64_t *__restrict__ experts = call.experts;
    expert_choice *__restrict__ choices = plan_choices(&call);
#pragma unroll 16
    for (uint32_t i = begin; i < end; i++)
        count += experts[i] == expert;
    counts[threadIdx.x] = count;
    __syncthreads();
    uint32_t position = 0;
    for (unsigned other = threadIdx.x % COUNTED_EXPERTS; other < threadIdx.x;
         other += COUNTED_EXPERTS)
        position += counts[other];
    if (segment == SEGMENTS - 1 && expert < call.num_experts)
        summary_counts(summary_at(&call, call.sent_summaries, 0))[expert] = position + count;
#pragma unroll 1
    for (uint32_t first = begin; count > 0 && first < end; first += 16) {
        uint32_t found = 0;
#pragma unroll
        for (uint32_t i = 0; i < 16; i++)
            found |= (uint32_t)(first + i < end && experts[first + i] == expert) << i;
        for (; found; found &= found - 1, count--)
            choices[first + lowest_bit(found)] = {expert, position++};
    }
    __syncthreads();
}

KERNEL(routed_summarise, step_args, ROUTED_THREADS, 2) {
    const routed_args &call = args.call;
    if (call.kind == ROUTED_ALLTOALLV) {
        if (threadIdx.x == 0)
            summarise_shares(&call);
        return;
    }
    for (uint32_t first = blockIdx.x * COUNTED_EXPERTS; first < call.num_experts;
         first += gridDim.x * COUNTED_EXPERTS)
        count_choices(call, first);
    if (blockIdx.x < gridDim.x - 1)
        return;
    const bad_input bad = find_bad_input((uint32_t)call.length,
                                         [&](uint32_t token) { return check_token(&call, token); });
    if (threadIdx.x == 0)
        summary_fill(summary_at(&call, call.sent_summaries, 0), bad, call.length, call.capacity);
}

/* One block. */
KERNEL(routed_plan, step_args, ROUTED_THREADS, 2) {
    const routed_args &call = args.call;
    for (uint32_t expert = threadIdx.x; expert < call.num_experts; expert += ROUTED_THREADS)
        measure_run(&call, expert);
    __syncthreads();
    /* The last threads, so that this runs beside the first ones' check_rank. */
    for (uint32_t expert = ROUTED_THREADS - 1 - threadIdx.x; expert < call.num_experts;
         expert += ROUTED_THREADS)
        place_run(&call, expert);
    bad_input bad =
        find_bad_input(call.ranks, [&](uint32_t rank) { return check_rank(&call, (int)rank); });
    if (threadIdx.x == 0 && (bad = finish_plan(&call, bad)).kind)
        report_bad_input(call.abort_page, call.faults, bad);
}

#define STEP_KERNEL(name)                                                                          \
    KERNEL(routed_##name, step_args, ROUTED_THREADS, 2) {                                          \
        if (has_plan(args.call))                                                                   \
            Step_##name(args.call, args.layout, args.step,                                         \
                        (blockIdx.x * blockDim.x + threadIdx.x) / WARP,                            \
                        gridDim.x * blockDim.x / WARP)                                             \
                .run();                                                                            \
    }
ROUTED_VARIANTS(STEP_KERNEL)
