/* Lengths, misalignments, input counts and aliasing, for every type and operation. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/random.h"
#include "suite.h"

enum { POISON = 0xa5 };

void nothing_is_touched_for_no_elements(void **state) {
    (void)state;
    reduction r = {.input_count = 3};
    do {
        uint64_t out = POISON;
        run_reduction(level_under_test(), &r, NULL);
        run_reduction(level_under_test(), &r, &out);
        assert_int_equal(out, POISON);
    } while (next_pair(&r));
}

/* Buffer i starts or ends with page 2i + 1. The even pages fault. */
static void check_in_pages(reduce_level level, reduction *r, char *pages, size_t page,
                           size_t offset) {
    for (int i = 0; i < r->input_count; i++) {
        char *input = pages + (2 * i + 1) * page + offset;
        reference_fill(r->type, input, r->count, r->count * MAX_INPUTS + i);
        r->inputs[i] = input;
    }
    draw_scalars(r, r->count);
    char *out = pages + (2 * r->input_count + 1) * page + offset;
    void *expected = expected_result(level, r);
    run_reduction(level, r, memset(out, POISON, r->count * tutti_type_size(r->type)));
    assert_result(r, out, expected);
    test_free(expected);
}

void every_short_length_between_guard_pages(void **state) {
    (void)state;
    enum { INPUTS = 3, PAGES = 2 * (INPUTS + 1) + 1, MAX_BYTES = 256 + 128 };
    reduce_level level = level_under_test();
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, PAGES * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(pages, MAP_FAILED);
    for (int i = 1; i < PAGES; i += 2)
        assert_int_equal(mprotect(pages + i * page, page, PROT_READ | PROT_WRITE), 0);
    reduction r = {.input_count = INPUTS};
    do {
        size_t size = tutti_type_size(r.type);
        for (r.count = 1; r.count * size <= MAX_BYTES; r.count++) {
            check_in_pages(level, &r, pages, page, 0);
            check_in_pages(level, &r, pages, page, page - r.count * size);
        }
    } while (next_pair(&r));
    munmap(pages, PAGES * page);
}

/* All buffers share one arena, of which only the result's own bytes may change. */
static void check_random_shape(reduce_level level, reduction *r, uint64_t *seed) {
    enum { GUARD = 64 };
    size_t size = tutti_type_size(r->type), bytes = r->count * size;
    size_t slot = bytes + GUARD + GUARD, arena_bytes = (r->input_count + 1) * slot + GUARD;
    char *arena = memset(test_malloc(arena_bytes), POISON, arena_bytes);
    char *buffers[MAX_INPUTS + 1];
    for (int i = 0; i <= r->input_count; i++)
        buffers[i] = arena + i * slot + GUARD + (random_below(seed, GUARD) & -size);
    for (int i = 0; i < r->input_count; i++) {
        reference_fill(r->type, buffers[i], r->count, random_next(seed));
        r->inputs[i] = buffers[i];
    }
    draw_scalars(r, random_next(seed));
    bool in_place = random_one_in(seed, 2);
    char *out = buffers[in_place ? (int)random_below(seed, r->input_count) : r->input_count];
    char *before = memcpy(test_malloc(arena_bytes), arena, arena_bytes);
    void *expected = expected_result(level, r);

    run_reduction(level, r, out);
    assert_result(r, out, expected);
    memcpy(before + (out - arena), out, bytes);
    assert_memory_equal(arena, before, arena_bytes);
    test_free(expected);
    test_free(before);
    test_free(arena);
}

void random_shapes_with_guard_bytes(void **state) {
    (void)state;
    reduce_level level = level_under_test();
    uint64_t seed = 1;
    reduction r = {0};
    do {
        for (r.input_count = 1; r.input_count <= MAX_INPUTS; r.input_count++) {
            r.count = 1 + random_below(&seed, r.input_count <= 8 ? 5000 : 400);
            check_random_shape(level, &r, &seed);
        }
    } while (next_pair(&r));
}

void parts_match_the_whole(void **state) {
    (void)state;
    enum { INPUTS = 5, COUNT = 1000 };
    static uint64_t inputs[INPUTS][COUNT], whole[COUNT], parts[COUNT];
    reduce_level level = level_under_test();
    uint64_t seed = 2;
    reduction r = {.input_count = INPUTS, .count = COUNT};
    do {
        for (int i = 0; i < INPUTS; i++) {
            reference_fill(r.type, inputs[i], COUNT, random_next(&seed));
            r.inputs[i] = inputs[i];
        }
        draw_scalars(&r, random_next(&seed));
        run_reduction(level, &r, whole);
        reduction head = r, tail = r;
        head.count = 1 + random_below(&seed, COUNT - 1);
        tail.count = COUNT - head.count;
        size_t cut = head.count * tutti_type_size(r.type);
        for (int i = 0; i < INPUTS; i++)
            tail.inputs[i] = (const char *)inputs[i] + cut;
        run_reduction(level, &head, parts);
        run_reduction(level, &tail, (char *)parts + cut);
        assert_result(&r, parts, whole);
    } while (next_pair(&r));
}
