/* A random program of copies, views, collectives and frees, on random streams with random stalls.
   Nothing but tracking orders it, and it must give what a model gives that runs it in sequence.

   All ranks draw the same steps, and each models the data of all. Streams are each rank's own. */
#include <stdlib.h>
#include <string.h>

#include "device/suite.h"
#include "support/clock.h"
#include "support/random.h"

enum { MOST_RANKS = 8, WORDS = 2048, WORD = sizeof(uint32_t), SAMPLE_WORDS = 64 };

enum kind { OWNED, PLAIN, POOL, PINNED, KINDS };
enum { SLOTS_OF_A_KIND = 2, SLOTS = KINDS * SLOTS_OF_A_KIND };

struct slot {
    enum kind kind;
    tutti_buffer *buffer; /* if it is owned */
    tutti_memory *memory[MOST_RANKS];
    uint32_t model[MOST_RANKS][WORDS];
};

/* A rank that this process drives. Samples of its data are copied to `log` as the program runs. */
struct local_rank {
    int rank;
    struct fixture fixture;
    tutti_memory *noise, *log;
    uint32_t *expected;
};

struct program {
    struct rank *rank;
    tutti_comm *comm;
    int size, local_rank_count;
    struct local_rank local_ranks[MOST_RANKS];
    struct slot slots[SLOTS];
    uint32_t noise[WORDS + MOST_RANKS];
    size_t logged;
};

#define FOR_EACH_LOCAL_RANK(local, program)                                                        \
    for (struct local_rank *local = (program)->local_ranks;                                        \
         local < (program)->local_ranks + (program)->local_rank_count; local++)

struct part {
    struct slot *slot;
    size_t start, words;
};

static size_t draw(struct program *program, size_t limit) {
    return random_below(&program->rank->shared_random, limit);
}

static tutti_stream any_stream(struct program *program, const struct local_rank *local) {
    const size_t choice = random_below(&program->rank->own_random, 4 * FIXTURE_STREAMS + 1);
    return choice == 0 ? tutti_device_stream(local->fixture.device)
                       : local->fixture.streams[choice % FIXTURE_STREAMS];
}

static struct slot *slot_of(struct program *program, enum kind kind) {
    return &program->slots[kind + KINDS * draw(program, SLOTS_OF_A_KIND)];
}

static struct part part_of(struct program *program, struct slot *slot, size_t words) {
    return (struct part){slot, draw(program, WORDS - words + 1), words};
}

static struct part any_part(struct program *program) {
    struct slot *slot = &program->slots[draw(program, SLOTS)];
    return part_of(program, slot, 1 + draw(program, WORDS));
}

static uint32_t *model_of(struct part part, int rank) {
    return part.slot->model[rank] + part.start;
}

static tutti_memory *view_of(struct part part, const struct local_rank *local) {
    tutti_memory *view;
    CHECK_OK(tutti_memory_view(part.slot->memory[local->rank], part.start * WORD, part.words * WORD,
                               &view));
    return view;
}

static void copy(struct program *program) {
    const struct part from = any_part(program);
    const struct part to = part_of(program, &program->slots[draw(program, SLOTS)], from.words);
    if (to.slot == from.slot && to.start < from.start + to.words &&
        from.start < to.start + to.words)
        return;
    for (int rank = 0; rank < program->size; rank++)
        memcpy(model_of(to, rank), model_of(from, rank), to.words * WORD);
    FOR_EACH_LOCAL_RANK(local, program) {
        tutti_memory *view = view_of(to, local);
        CHECK_OK(tutti_memory_copy(view, 0, from.slot->memory[local->rank], from.start * WORD,
                                   to.words * WORD, any_stream(program, local)));
        CHECK_OK(tutti_memory_free(view));
    }
}

/* Each rank takes its noise from another place. */
static void fill_part(struct program *program, struct part to) {
    const size_t first = draw(program, WORDS - to.words + 1), bytes = to.words * WORD;
    const bool uploads = draw(program, 8) == 0;
    for (int rank = 0; rank < program->size; rank++)
        memcpy(model_of(to, rank), program->noise + first + rank, bytes);
    FOR_EACH_LOCAL_RANK(local, program) {
        tutti_memory *memory = to.slot->memory[local->rank];
        const uint32_t *from = (uint32_t *)tutti_memory_pointer(local->noise) + first + local->rank;
        CHECK_OK(uploads ? tutti_memory_upload(memory, to.start * WORD, from, bytes)
                         : tutti_memory_copy_from_pointer(memory, to.start * WORD, from, bytes,
                                                          any_stream(program, local)));
    }
}

static void fill(struct program *program) {
    fill_part(program, any_part(program));
}

static void scramble(void *words) {
    for (uint32_t *word = words; word < (uint32_t *)words + WORDS / 2; word++)
        *word = *word * 5 + 1;
}

/* The caller's own work, between an acquire and a release. */
static void compute(struct program *program) {
    const struct part part = part_of(program, slot_of(program, PINNED), WORDS / 2);
    for (int rank = 0; rank < program->size; rank++)
        scramble(model_of(part, rank));
    FOR_EACH_LOCAL_RANK(local, program) {
        tutti_memory *view = view_of(part, local);
        tutti_stream stream = any_stream(program, local);
        CHECK_OK(tutti_memory_acquire(view, TUTTI_WRITE, stream));
        CHECK_OK(
            tutti_stream_call(local->fixture.device, stream, scramble, tutti_memory_pointer(view)));
        CHECK_OK(tutti_memory_release(view, TUTTI_WRITE, stream));
        CHECK_OK(tutti_memory_free(view));
    }
}

static void sleep_a_while(void *unused) {
    clock_sleep_ms(1);
}

static void stall(struct program *program) {
    FOR_EACH_LOCAL_RANK(local, program) {
        CHECK_OK(tutti_stream_call(local->fixture.device, any_stream(program, local), sleep_a_while,
                                   NULL));
    }
}

static void compare(const struct local_rank *local, tutti_memory *memory, size_t start,
                    const uint32_t *expected, size_t words) {
    uint32_t *seen = malloc(words * WORD + 1);
    CHECK(seen);
    CHECK_OK(tutti_memory_download(seen, memory, start * WORD, words * WORD));
    for (size_t i = 0; i < words; i++)
        CHECK_THAT(seen[i] == expected[i], "rank %d differs from the model: word %zu is %x, not %x",
                   local->rank, start + i, seen[i], expected[i]);
    free(seen);
}

static void check_part(struct program *program, struct part part) {
    FOR_EACH_LOCAL_RANK(local, program) {
        compare(local, part.slot->memory[local->rank], part.start, model_of(part, local->rank),
                part.words);
    }
}

static void check_now(struct program *program) {
    check_part(program, any_part(program));
}

/* Unlike a download, this lets the program run on ahead of its streams. */
static void sample_slot(struct program *program, struct slot *slot) {
    const struct part part = part_of(program, slot, SAMPLE_WORDS);
    FOR_EACH_LOCAL_RANK(local, program) {
        memcpy(local->expected + program->logged, model_of(part, local->rank), part.words * WORD);
        CHECK_OK(tutti_memory_copy(local->log, program->logged * WORD, slot->memory[local->rank],
                                   part.start * WORD, part.words * WORD,
                                   any_stream(program, local)));
    }
    program->logged += part.words;
}

static void sample(struct program *program) {
    sample_slot(program, &program->slots[draw(program, SLOTS)]);
}

static void allocate(struct program *program, struct slot *slot) {
    const size_t bytes = (size_t)WORDS * WORD;
    if (slot->kind == OWNED)
        CHECK_OK(tutti_buffer_create(program->comm, WORDS, TUTTI_U32, &slot->buffer));
    FOR_EACH_LOCAL_RANK(local, program) {
        tutti_device *device = local->fixture.device;
        tutti_memory **memory = &slot->memory[local->rank];
        if (slot->kind == OWNED)
            *memory = tutti_buffer_memory(slot->buffer, local->rank);
        else if (slot->kind == PLAIN)
            CHECK_OK(tutti_memory_allocate(device, bytes, memory));
        else if (slot->kind == PINNED)
            CHECK_OK(tutti_memory_allocate_pinned(device, bytes, memory));
        else
            CHECK_OK(
                tutti_memory_allocate_async(device, bytes, any_stream(program, local), memory));
    }
    fill_part(program, (struct part){slot, 0, WORDS});
}

static void free_slot(struct program *program, struct slot *slot) {
    const bool in_stream_order = slot->kind == POOL && draw(program, 8) > 0;
    if (slot->kind == OWNED) {
        tutti_buffer_destroy(slot->buffer);
        return;
    }
    FOR_EACH_LOCAL_RANK(local, program) {
        tutti_memory *memory = slot->memory[local->rank];
        CHECK_OK(in_stream_order ? tutti_memory_free_async(memory, any_stream(program, local))
                                 : tutti_memory_free(memory));
    }
}

/* The sample is still pending at the free, and the new memory is probably the same. */
static void renew(struct program *program) {
    struct slot *slot = slot_of(program, draw(program, 2) ? POOL : draw(program, KINDS));
    sample_slot(program, slot);
    free_slot(program, slot);
    allocate(program, slot);
}

enum collective { ALLREDUCE, ALLGATHER, REDUCE_SCATTER, ALLTOALL, COLLECTIVES };

static uint32_t result_of(enum collective kind, int ranks, struct part from, int rank, size_t i,
                          size_t share) {
    if (kind == ALLGATHER || kind == ALLTOALL)
        return model_of(from, (int)(i / share))[(kind == ALLTOALL ? rank * share : 0) + i % share];
    uint32_t sum = 0;
    for (int sender = 0; sender < ranks; sender++)
        sum += model_of(from, sender)[(kind == REDUCE_SCATTER ? rank * share : 0) + i];
    return sum;
}

static tutti_status issue(enum collective kind, tutti_comm *comm, tutti_buffer *send,
                          tutti_buffer *recv, const tutti_stream *streams) {
    switch (kind) {
    case ALLREDUCE: return tutti_buffer_allreduce(comm, send, recv, TUTTI_SUM, streams);
    case ALLGATHER: return tutti_buffer_allgather(comm, send, recv, streams);
    case ALLTOALL: return tutti_buffer_alltoall(comm, send, recv, streams);
    default: return tutti_buffer_reduce_scatter(comm, send, recv, TUTTI_SUM, streams);
    }
}

static void collective(struct program *program) {
    const enum collective kind = draw(program, COLLECTIVES);
    const size_t ranks = (size_t)program->size, share = 1 + draw(program, WORDS / ranks);
    const size_t first = draw(program, 2);
    const struct part from = part_of(program, &program->slots[OWNED + KINDS * first],
                                     kind == ALLGATHER ? share : share * ranks);
    const struct part to = part_of(program, &program->slots[OWNED + KINDS * !first],
                                   kind == REDUCE_SCATTER ? share : share * ranks);
    for (int rank = 0; rank < program->size; rank++)
        for (size_t i = 0; i < to.words; i++)
            model_of(to, rank)[i] = result_of(kind, program->size, from, rank, i, share);

    tutti_buffer *send, *recv;
    tutti_stream streams[MOST_RANKS];
    for (int i = 0; i < program->local_rank_count; i++)
        streams[i] = any_stream(program, &program->local_ranks[i]);
    CHECK_OK(tutti_buffer_view(from.slot->buffer, from.start, from.words, &send));
    CHECK_OK(tutti_buffer_view(to.slot->buffer, to.start, to.words, &recv));
    CHECK_OK(issue(kind, program->comm, send, recv, streams));
    tutti_buffer_destroy(send);
    tutti_buffer_destroy(recv);
}

static void start_local_rank(struct program *program, struct local_rank *local, tutti_comm *member,
                             size_t steps) {
    local->rank = tutti_comm_rank(member);
    local->fixture = fixture_open(tutti_comm_device(member));
    local->noise = filled_pinned(&local->fixture, sizeof program->noise, 0);
    memcpy(tutti_memory_pointer(local->noise), program->noise, sizeof program->noise);
    local->log = filled_pinned(&local->fixture, steps * SAMPLE_WORDS * WORD, 0);
    local->expected = calloc(steps * SAMPLE_WORDS, WORD);
    CHECK(local->expected);
}

static void finish(struct program *program) {
    for (struct slot *slot = program->slots; slot < program->slots + SLOTS; slot++) {
        check_part(program, (struct part){slot, 0, WORDS});
        free_slot(program, slot);
    }
    CHECK_OK(tutti_comm_wait(program->comm));
    FOR_EACH_LOCAL_RANK(local, program) {
        compare(local, local->log, 0, local->expected, program->logged);
        CHECK_OK(tutti_memory_free(local->log));
        CHECK_OK(tutti_memory_free(local->noise));
        free(local->expected);
        fixture_close(&local->fixture);
    }
}

static void play(struct rank *rank, tutti_comm *comm) {
    static void (*const choices[])(struct program *) = {
        copy,   copy,   copy,   copy,   copy,  copy,       fill,       fill,       compute,
        sample, sample, sample, sample, stall, collective, collective, collective, renew};
    const size_t steps = 5 * (size_t)options.random_calls;
    struct program *program = calloc(1, sizeof *program);
    CHECK(program);
    program->rank = rank;
    program->comm = comm;
    program->size = tutti_comm_size(comm);
    program->local_rank_count = tutti_comm_member_count(comm);
    for (size_t i = 0; i < LENGTH(program->noise); i++)
        program->noise[i] = (uint32_t)random_next(&rank->shared_random);
    for (int i = 0; i < program->local_rank_count; i++)
        start_local_rank(program, &program->local_ranks[i],
                         comm == rank->comm ? comm : tutti_comm_member(comm, i), steps);
    for (size_t i = 0; i < SLOTS; i++) {
        program->slots[i].kind = i % KINDS;
        allocate(program, &program->slots[i]);
    }
    for (size_t step = 1; step <= steps; step++)
        (step % 50 ? choices[draw(program, LENGTH(choices))] : check_now)(program);
    finish(program);
    free(program);
}

static void in_processes(struct rank *rank) {
    if (rank->size > MOST_RANKS)
        worker_skip("the model has no room for so many ranks");
    else
        play(rank, rank->comm);
}

static void in_one_process(struct rank *rank) {
    const int devices[] = {rank->device, rank->device, rank->device};
    const tutti_config config = rank_config();
    tutti_comm *comm;
    CHECK_OK(tutti_comm_create_local(devices, LENGTH(devices), &config, &comm));
    play(rank, comm);
    tutti_comm_destroy(comm);
}

const struct test program_tests[] = {
    {"random program of tracked memory", in_processes, EACH_SIZE, .flags = LIGHT},
    {"random program of tracked memory in one process", in_one_process, 1, .flags = NO_COMM},
    {0},
};
