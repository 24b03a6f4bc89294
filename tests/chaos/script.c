/* Turns a seed into a run. */
#include <stdio.h>

#include "chaos/chaos.h"
#include "support/cluster.h"
#include "support/random.h"

/* Spread evenly over the powers of two below 2^bits. */
static size_t random_magnitude(uint64_t *random, size_t bits) {
    const size_t least = (size_t)1 << random_below(random, bits);
    return least + random_below(random, least);
}

static void add_steps(struct script *script, uint64_t *random) {
    script->steps = 4 + (int)random_below(random, MOST_STEPS - 3);
    for (int i = 1; i < script->steps - 1; i++)
        script->step[i] =
            (struct step){(enum action)(PLAIN_CALL + random_below(random, SHRINK - PLAIN_CALL + 1)),
                          random_magnitude(random, options.platform == PLATFORM_SIM ? 13 : 18),
                          (int)random_below(random, 1000)};
    /* On the host, only an allreduce of over 1 MiB runs in the peers' buffers. */
    for (struct step *step = script->step + 1; step < script->step + script->steps - 1; step++)
        if (step->action == OWNED_CALL && options.platform == PLATFORM_HOST && step->detail % 2)
            step->count += 1 << 18;
    script->step[0].action = CREATE;
    script->step[script->steps - 1].action = DESTROY;
}

/* The delay is on the scale of the step, so that it mostly ends within it. */
static long random_delay_us(uint64_t *random, enum action action) {
    const bool connects = action == CREATE || action == SPLIT || action == SHRINK ||
                          action == GROW || action == RECOVER;
    const size_t slowness = options.platform == PLATFORM_HOST ? 1 : 8;
    return (long)(random_magnitude(random, 9) * (connects ? 32 : 2) * slowness);
}

/* The first fault mostly strikes during the grow. */
static void add_grow(struct script *script, uint64_t *random) {
    struct fault *first = &script->faults[0];
    script->founders = 1 + (int)random_below(random, (size_t)script->size - 1);
    script->grow_step = 1 + (int)random_below(random, (size_t)script->steps - 2);
    script->step[script->grow_step].action = GROW;
    if (!random_one_in(random, 3))
        first->step = script->grow_step;
    if (first->step < script->grow_step)
        first->victim %= script->founders;
}

bool script_strikes_a_founder(const struct script *script) {
    return script->faults[0].victim < script->founders; /* the second needs a recovery first */
}

struct script script_from(uint64_t seed) {
    uint64_t random = seed;
    struct script script = {.seed = seed, .size = 2 + (int)random_below(&random, MOST_RANKS - 1)};
    struct fault *first = &script.faults[0], *second = &script.faults[1];
    if (cluster_ranks() > 0)
        script.size = cluster_ranks() < MOST_RANKS ? cluster_ranks() : MOST_RANKS;
    add_steps(&script, &random);
    first->kind =
        (enum fault_kind[]){KILL, KILL, KILL, STOP, STOP, MISMATCH}[random_below(&random, 6)];
    first->victim = (int)random_below(&random, (size_t)script.size);
    first->step = (int)random_below(&random, (size_t)script.steps);
    if (first->kind == MISMATCH && first->step > 0) {
        first->step -= first->step == script.steps - 1;
        script.step[first->step].action = random_one_in(&random, 2) ? PLAIN_CALL : OWNED_CALL;
    }
    script.founders = script.size;
    if (script.size > 1 && random_one_in(&random, 3))
        add_grow(&script, &random);
    first->delay_us = random_delay_us(&random, script.step[first->step].action);
    *second = (struct fault){
        (enum fault_kind[]){KILL, KILL, STOP, NO_FAULT, NO_FAULT}[random_below(&random, 5)],
        (int)random_below(&random, (size_t)script.size), -1, random_delay_us(&random, RECOVER)};
    script.pause_ms = random_one_in(&random, 2) ? -1 : (int)random_magnitude(&random, 10);
    /* A rank that dies before it has come is only late. Across nodes, a second loss may cost the
       quorum. */
    script.has_short_timeout = first->kind == STOP || second->kind == STOP ||
                               (first->kind == KILL && first->step == 0) ||
                               (cluster_ranks() > 0 && first->kind != MISMATCH) ||
                               (cluster_ranks() > 0 && second->kind != NO_FAULT);
    return script;
}

void script_print(const struct script *script, const struct results *results) {
    static const char *const actions[] = {"create", "plain",    "owned",  "ring",
                                          "group",  "allocate", "split",  "shrink",
                                          "grow",   "destroy",  "recover"};
    static const char *const kinds[] = {"kill", "stop", "mismatch"};
    static const char *const outcomes[] = {"did not finish", "finished",     "never joined",
                                           "was listed",     "was left out", "has no GPU"};
    printf("seed %ju, %d founders, %s:", (uintmax_t)script->seed, script->founders,
           script->has_short_timeout ? "short timeout" : "long timeout");
    for (int i = 0; i < script->steps; i++)
        printf(" %s(%zu)", actions[script->step[i].action], script->step[i].count);
    for (const struct fault *fault = script->faults; fault < script->faults + 2; fault++)
        if (fault->kind != NO_FAULT)
            printf("; %s rank %d in step %d after %ld us", kinds[fault->kind], fault->victim,
                   fault->step, fault->delay_us);
    printf("\n");
    for (int index = 0; index < script->size; index++) {
        const struct rank_result *result = &results->ranks[index];
        printf("  rank %d %s, at step %d (%s), after %d recoveries: %s\n", index,
               outcomes[result->outcome], result->step, actions[result->action], result->recoveries,
               result->error);
    }
}
