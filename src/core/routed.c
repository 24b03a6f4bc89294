/* The recipe of the routed calls (device/routed_args.h). The summaries travel in one phase. A
   transport with kernels for it then moves the data in one more, and elsewhere each round is a
   phase that sends all its slots, used or not. */
#include <tutti/experts.h>

#include "base/numbers.h"
#include "core/route.h"

static void run_local(struct composition *composition, enum routed_work work,
                      const struct step_args *args) {
    struct local *local = composition->composer->local;
    if (composed_takes_steps(composition))
        composition->status = local->ops->routed(local, work, args, composition->stream);
}

static void make_plan(struct composition *composition, const struct step_args *args) {
    const struct routed_args *call = &args->call;
    run_local(composition, ROUTED_SUMMARISE, args);
    composed_move(composition, call->kind == ROUTED_ALLTOALLV ? ALLTOALL : ALLGATHER,
                  call->sent_summaries, call->summaries, call->summary_bytes);
    run_local(composition, ROUTED_PLAN, args);
}

/* On the host the plan is at hand once the call runs. The dry run then counts too few phases. */
static uint64_t longest_of(const struct composition *composition, const struct routed_args *call) {
    if (!composition->composer->on_host)
        return call->longest;
    return composed_takes_steps(composition) && call->plan->check == call->check
               ? call->plan->longest
               : 0;
}

static void run_rounds(struct composition *composition, struct step_args *args) {
    const struct routed_args *call = &args->call;
    struct round_layout *layout = &args->layout;
    bool gathers = call->kind == ROUTED_DISPATCH;
    *layout =
        round_layout_of(call, round_down(composition->composer->area_bytes / (size_t)call->ranks,
                                         COMPOSER_ALIGNMENT));
    uint64_t rounds = round_layout_fit(layout, call, longest_of(composition, call), 1);
    size_t whole =
        round_up(layout->pieces_at + (size_t)layout->slots * layout->piece, COMPOSER_ALIGNMENT);
    char *in = composed_area(composition, 0), *out = composed_area(composition, 1);
    struct routed_step *step = &args->step;
    *step = (struct routed_step){in, out, .rounds = rounds, .round_units = layout->slots};
    for (; step->number < routed_exchanges(call, rounds) && composition->status == TUTTI_OK;
         step->number++) {
        size_t bytes =
            call->kind == ROUTED_COMBINE && step->number == 0 ? layout->pieces_at : whole;
        step->out_stride = gathers ? 0 : bytes;
        run_local(composition, ROUTED_STEP, args);
        composed_move(composition, gathers ? ALLGATHER : ALLTOALL, out, in, bytes);
        step->in_stride = bytes;
    }
    run_local(composition, ROUTED_STEP, args);
}

static size_t summary_bytes_of(size_t experts) {
    return round_up(sizeof(struct routed_summary) + experts * sizeof(uint32_t), COMPOSER_ALIGNMENT);
}

/* The summaries that came, and then those that go and an alltoallv's plan. */
size_t routed_table_bytes(int ranks) {
    return (size_t)(ranks + 1) * (summary_bytes_of(TUTTI_MAX_EXPERTS) + 2 * summary_bytes_of(0));
}

void routed_prepare(const struct composer *composer, struct routed_args *call) {
    size_t ranks = (size_t)composer->ranks;
    call->rank = composer->rank;
    call->ranks = composer->ranks;
    call->abort_page = composer->abort_page;
    call->summary_bytes = (uint32_t)summary_bytes_of(call->num_experts);
    call->summaries = composer->local->scratch + COMPOSER_AREAS * composer->area_bytes;
    call->sent_summaries = call->summaries + ranks * call->summary_bytes;
    if (call->kind == ROUTED_ALLTOALLV)
        call->plan = (struct plan_header *)(call->sent_summaries + ranks * call->summary_bytes);
}

void routed_compose(struct composition *composition) {
    const struct route *mover = composition->composer->mover;
    struct step_args args = {.call = *composition->call->routed};
    if (args.call.makes_plan)
        make_plan(composition, &args);
    if (args.call.moves && !mover)
        run_rounds(composition, &args);
    if (!args.call.moves || !mover)
        return;
    composition->phases++;
    if (composed_takes_steps(composition))
        composition->status = mover->transport->move_routed(
            mover->state, &args.call, composition->call->hash, composition->stream);
}
