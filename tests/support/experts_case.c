/* The calls of <tutti/experts.h>, one element at a time, sharing no code with the library. */
#include "support/experts_case.h"

#include <stdlib.h>
#include <string.h>

#include "support/check.h"
#include "support/random.h"
#include "support/reference.h"

enum { GUARD = 64, POISON = 0xa5 };

static bool combines(const struct experts_case *own) {
    return own->type == TUTTI_F32 || own->type == TUTTI_F16 || own->type == TUTTI_BF16;
}

static size_t row_bytes(const struct experts_case *own) {
    return own->width * tutti_type_size(own->type);
}

static bool holds_rows(enum experts_array array) {
    return array == ARRAY_X || array == ARRAY_ANSWERS || array == ARRAY_ROWS || array == ARRAY_Y ||
           array == ARRAY_RECV;
}

size_t experts_case_offset(const struct experts_case *own, enum experts_array array) {
    return GUARD + (own->is_shifted && holds_rows(array) ? tutti_type_size(own->type) : 0);
}

static void *address_of(const struct experts_case *own, enum experts_array array) {
    return own->arrays[array].address + experts_case_offset(own, array);
}

/* An input, or what is expected of an output. */
static void *values_of(const struct experts_case *own, enum experts_array array) {
    return (array < FIRST_OUTPUT_ARRAY ? own->arrays[array].image : own->expected[array]) +
           experts_case_offset(own, array);
}

static size_t recv_capacity(const struct experts_case *own) {
    return (size_t)own->rank->size * own->most_tokens * own->width;
}

struct experts_case experts_case_create(struct rank *rank, struct experts_case own) {
    const size_t ranks = (size_t)rank->size, experts = ranks * own.local_experts;
    size_t all = 0;
    own.rank = rank;
    own.choices = own.choices < experts ? own.choices : experts;
    CHECK(own.tokens = calloc(ranks, sizeof *own.tokens));
    for (size_t i = 0; i < ranks; i++) {
        const size_t drawn = random_below(&rank->shared_random, own.most_tokens + 1);
        const bool is_idle = random_one_in(&rank->shared_random, 5);
        all += own.tokens[i] = own.is_even ? own.most_tokens : is_idle ? 0 : drawn;
    }
    const size_t tokens = own.tokens[rank->index];
    const size_t capacity =
        all * (own.choices < own.local_experts ? own.choices : own.local_experts) +
        own.local_experts * (own.alignment - 1) + (size_t)rank->index;
    const size_t bytes[EXPERTS_ARRAYS] = {
        [ARRAY_EXPERTS] = tokens * own.choices * sizeof(int64_t),
        [ARRAY_X] = tokens * row_bytes(&own),
        [ARRAY_SCALES] = tokens * own.scales * sizeof(float),
        [ARRAY_WEIGHTS] = tokens * own.choices * sizeof(float),
        [ARRAY_ANSWERS] = capacity * row_bytes(&own),
        [ARRAY_SEND_COUNTS] = ranks * sizeof(uint64_t),
        [ARRAY_ROWS] = capacity * row_bytes(&own),
        [ARRAY_COUNTS] = own.local_experts * sizeof(int32_t),
        [ARRAY_ROW_SCALES] = capacity * own.scales * sizeof(float),
        [ARRAY_ROW_CHOICES] = capacity * sizeof(int32_t),
        [ARRAY_Y] = tokens * row_bytes(&own),
        [ARRAY_RECV] = recv_capacity(&own) * tutti_type_size(own.type),
        [ARRAY_RECV_COUNTS] = ranks * sizeof(uint64_t),
        [ARRAY_PLAN] = tutti_plan_bytes(tokens, own.choices, experts)};
    for (int i = 0; i < EXPERTS_ARRAYS; i++) {
        own.arrays[i] = memory_create(memory_plain(rank->device), bytes[i] + (size_t)3 * GUARD);
        CHECK(own.expected[i] = malloc(own.arrays[i].bytes));
    }
    own.routing = (tutti_routing){sizeof own.routing,
                                  experts,
                                  own.choices,
                                  own.alignment,
                                  own.is_bounded ? own.most_tokens : 0,
                                  tokens,
                                  capacity,
                                  address_of(&own, ARRAY_PLAN)};
    memory_fill(&own.arrays[ARRAY_PLAN], POISON);
    experts_case_load(&own);
    return own;
}

/* Each token has a seed, from which all that concerns it follows. */
enum { OF_X = TUTTI_MAX_CHOICES, OF_SCALES, OF_WEIGHTS, OF_EXPERTS };

static uint64_t seed_of(uint64_t seed, size_t rank, size_t token, size_t part) {
    return random_derive(random_derive(random_derive(seed, rank), token), part);
}

static void choose(const struct experts_case *own, uint64_t seed, int64_t *experts) {
    for (size_t choice = 0; choice < own->choices;) {
        const bool is_hot = own->is_skewed && random_one_in(&seed, 2);
        int64_t expert =
            (int64_t)random_below(&seed, is_hot ? own->local_experts : own->routing.num_experts);
        bool is_new = true;
        for (size_t earlier = 0; earlier < choice; earlier++)
            is_new &= experts[earlier] != expert;
        if (is_new)
            experts[choice++] = !own->is_even && random_one_in(&seed, 4) ? -1 : expert;
    }
}

static void clear_row(const struct experts_case *own, size_t row) {
    memset((char *)values_of(own, ARRAY_ROWS) + row * row_bytes(own), 0, row_bytes(own));
    memset((float *)values_of(own, ARRAY_ROW_SCALES) + row * own->scales, 0,
           own->scales * sizeof(float));
}

/* Gives the row after the expert's. The combine is given other values than the dispatch brings. */
static size_t expect_run(const struct experts_case *own, uint64_t seed, int64_t expert,
                         size_t row) {
    int64_t experts[TUTTI_MAX_CHOICES];
    for (size_t source = 0; source < (size_t)own->rank->size; source++)
        for (size_t token = 0; token < own->tokens[source]; token++) {
            choose(own, seed_of(seed, source, token, OF_EXPERTS), experts);
            for (size_t choice = 0; choice < own->choices; choice++) {
                if (experts[choice] != expert)
                    continue;
                reference_fill(own->type, (char *)values_of(own, ARRAY_ROWS) + row * row_bytes(own),
                               own->width, seed_of(seed, source, token, OF_X));
                reference_fill(own->type,
                               (char *)values_of(own, ARRAY_ANSWERS) + row * row_bytes(own),
                               own->width, seed_of(seed, source, token, choice));
                reference_fill(TUTTI_F32,
                               (float *)values_of(own, ARRAY_ROW_SCALES) + row * own->scales,
                               own->scales, seed_of(seed, source, token, OF_SCALES));
                ((int32_t *)values_of(own, ARRAY_ROW_CHOICES))[row++] = (int32_t)choice;
            }
        }
    return row;
}

static void expect_rows(const struct experts_case *own, uint64_t seed) {
    size_t row = 0;
    memset(values_of(own, ARRAY_ROW_CHOICES), -1, own->routing.capacity * sizeof(int32_t));
    for (size_t local = 0; local < own->local_experts; local++) {
        const size_t first = row;
        row = expect_run(own, seed,
                         (int64_t)((size_t)own->rank->index * own->local_experts + local), first);
        ((int32_t *)values_of(own, ARRAY_COUNTS))[local] = (int32_t)(row - first);
        while (row % own->alignment != 0)
            clear_row(own, row++);
    }
    while (own->clears_unused && row < own->routing.capacity)
        clear_row(own, row++);
}

/* From that token's inputs alone. */
static void expect_sum(const struct experts_case *own, uint64_t seed, size_t token) {
    const int64_t *experts = (int64_t *)values_of(own, ARRAY_EXPERTS) + token * own->choices;
    const float *weights = (float *)values_of(own, ARRAY_WEIGHTS) + token * own->choices;
    char *rows = malloc(own->choices * row_bytes(own) + 1);
    CHECK(rows);
    for (size_t choice = 0; choice < own->choices; choice++)
        reference_fill(own->type, rows + choice * row_bytes(own), own->width,
                       seed_of(seed, (size_t)own->rank->index, token, choice));
    for (size_t i = 0; i < own->width; i++) {
        float total = 0;
        for (int rank = 0; rank < own->rank->size; rank++) {
            float sum = 0;
            uint32_t rounded;
            for (size_t choice = 0; choice < own->choices; choice++) {
                if (experts[choice] < 0 || experts[choice] / (int64_t)own->local_experts != rank)
                    continue;
                volatile float term =
                    weights[choice] *
                    (float)reference_value(own->type, rows, choice * own->width + i);
                sum += term;
            }
            reference_store(own->type, &rounded, 0, sum);
            total += (float)reference_value(own->type, &rounded, 0);
        }
        reference_store(own->type, values_of(own, ARRAY_Y), token * own->width + i, total);
    }
    free(rows);
}

static void load_token(const struct experts_case *own, uint64_t seed, size_t token) {
    const size_t rank = (size_t)own->rank->index;
    uint64_t random = seed_of(seed, rank, token, OF_WEIGHTS);
    choose(own, seed_of(seed, rank, token, OF_EXPERTS),
           (int64_t *)values_of(own, ARRAY_EXPERTS) + token * own->choices);
    reference_fill(own->type, (char *)values_of(own, ARRAY_X) + token * row_bytes(own), own->width,
                   seed_of(seed, rank, token, OF_X));
    reference_fill(TUTTI_F32, (float *)values_of(own, ARRAY_SCALES) + token * own->scales,
                   own->scales, seed_of(seed, rank, token, OF_SCALES));
    for (size_t choice = 0; choice < own->choices; choice++)
        ((float *)values_of(own, ARRAY_WEIGHTS))[token * own->choices + choice] =
            own->has_unit_weights ? 1 : (float)random_below(&random, 2001) / 999 - 1;
    if (combines(own))
        expect_sum(own, seed, token);
}

static size_t count_crossings(const struct experts_case *own, uint64_t seed) {
    size_t crossings = 0;
    int64_t experts[TUTTI_MAX_CHOICES];
    for (size_t source = 0; source < (size_t)own->rank->size; source++)
        for (size_t token = 0; token < own->tokens[source]; token++) {
            choose(own, seed_of(seed, source, token, OF_EXPERTS), experts);
            for (size_t rank = 0; rank < (size_t)own->rank->size; rank++) {
                bool is_needed = false;
                for (size_t choice = 0; choice < own->choices; choice++)
                    is_needed |= (size_t)experts[choice] / own->local_experts == rank;
                crossings += is_needed && rank != source;
            }
        }
    return crossings;
}

static void expect_shares(const struct experts_case *own, uint64_t seed) {
    const size_t element = tutti_type_size(own->type), rank = (size_t)own->rank->index;
    char *x = malloc(own->most_tokens * row_bytes(own) + 1), *recv = values_of(own, ARRAY_RECV);
    CHECK(x);
    for (size_t source = 0; source < (size_t)own->rank->size; source++) {
        for (size_t token = 0; token < own->tokens[source]; token++)
            reference_fill(own->type, x + token * row_bytes(own), own->width,
                           seed_of(seed, source, token, OF_X));
        for (size_t to = 0, sent = 0; to < (size_t)own->rank->size; to++) {
            const size_t count =
                random_derive(seed + source, to) % (own->tokens[source] * own->width - sent + 1);
            if (source == rank)
                ((uint64_t *)values_of(own, ARRAY_SEND_COUNTS))[to] = count;
            if (to == rank) {
                ((uint64_t *)values_of(own, ARRAY_RECV_COUNTS))[source] = count;
                recv = mempcpy(recv, x + sent * element, count * element);
            }
            sent += count;
        }
    }
    free(x);
}

void experts_case_load(struct experts_case *own) {
    const uint64_t seed = random_next(&own->rank->shared_random);
    for (int i = 0; i < ARRAY_PLAN; i++) {
        memset(own->arrays[i].image, POISON, own->arrays[i].bytes);
        memset(own->expected[i], POISON, own->arrays[i].bytes);
    }
    for (size_t token = 0; token < own->routing.tokens; token++)
        load_token(own, seed, token);
    expect_rows(own, seed);
    expect_shares(own, seed);
    own->crossings = count_crossings(own, seed);
    for (int i = 0; i < ARRAY_PLAN; i++)
        memory_upload(&own->arrays[i]);
}

tutti_status experts_case_dispatch(const struct experts_case *own, bool reuses_plan,
                                   tutti_stream stream) {
    const tutti_dispatch_options extras = {sizeof extras,
                                           own->scales,
                                           address_of(own, ARRAY_SCALES),
                                           address_of(own, ARRAY_ROW_SCALES),
                                           address_of(own, ARRAY_ROW_CHOICES),
                                           own->clears_unused,
                                           reuses_plan};
    return tutti_dispatch(
        own->rank->comm, &own->routing, reuses_plan ? NULL : address_of(own, ARRAY_EXPERTS),
        address_of(own, ARRAY_X), address_of(own, ARRAY_ROWS),
        reuses_plan ? NULL : address_of(own, ARRAY_COUNTS), own->width, own->type, &extras, stream);
}

tutti_status experts_case_combine(const struct experts_case *own, tutti_stream stream) {
    return tutti_combine(own->rank->comm, &own->routing, address_of(own, ARRAY_ANSWERS),
                         own->has_unit_weights ? NULL : address_of(own, ARRAY_WEIGHTS),
                         address_of(own, ARRAY_Y), own->width, own->type, stream);
}

tutti_status experts_case_alltoallv(const struct experts_case *own, tutti_stream stream) {
    return tutti_alltoallv_device(own->rank->comm, address_of(own, ARRAY_X),
                                  own->routing.tokens * own->width,
                                  address_of(own, ARRAY_SEND_COUNTS), address_of(own, ARRAY_RECV),
                                  recv_capacity(own), address_of(own, ARRAY_RECV_COUNTS),
                                  own->routing.max_tokens * own->width, own->type, stream);
}

void experts_case_issue(const struct experts_case *own, tutti_stream stream) {
    CHECK_OK(experts_case_dispatch(own, false, stream));
    CHECK_OK(experts_case_alltoallv(own, stream));
    if (combines(own))
        CHECK_OK(experts_case_combine(own, stream));
}

void experts_case_verify(const struct experts_case *own, enum experts_array first,
                         enum experts_array last) {
    CHECK_OK(tutti_comm_wait(own->rank->comm));
    for (enum experts_array array = first; array <= last; array++) {
        const struct memory *memory = &own->arrays[array];
        const tutti_type type = array == ARRAY_Y ? own->type : TUTTI_U8;
        const size_t count = memory->bytes / tutti_type_size(type);
        memory_download(memory);
        const size_t at =
            reference_first_difference(type, memory->image, own->expected[array], count);
        CHECK_THAT(at == count,
                   "array %d differs at %zu of %zu: %zu tokens of %zu x %s, %zu of %zu experts",
                   (int)array, at, count, own->routing.tokens, own->width,
                   tutti_type_name(own->type), own->choices, own->routing.num_experts);
    }
}

void experts_case_destroy(struct experts_case *own) {
    for (int i = 0; i < EXPERTS_ARRAYS; i++) {
        memory_destroy(&own->arrays[i]);
        free(own->expected[i]);
    }
    free(own->tokens);
}
