/* The ranks' copies of the free list, on seeded random requests, against a map of every byte. */
#include "core/memory/free_list.h"

#include <string.h>

#include "costs/suite.h"
#include "support/random.h"

enum { RANKS = 3, ARENAS = 400, ARENA_BYTES = 128, MAX_BYTES = 8, BLOCKS = 128, ROUNDS = 5000 };
enum { ALL_RANKS = (1 << RANKS) - 1 };

struct mapping {
    unsigned char holders[ARENA_BYTES]; /* a bit for each rank that has not freed the byte */
    int blocks[RANKS];
    bool is_dropped;
};

struct model {
    struct free_list lists[RANKS];
    struct mapping arenas[ARENAS]; /* by serial, from 1 */
    uint64_t serials;
    struct {
        struct arena_place places[RANKS];
        size_t bytes;
        unsigned holders;
    } blocks[BLOCKS];
};

static bool is_free(const struct mapping *arena, size_t offset, size_t bytes) {
    return !arena->is_dropped && offset + bytes <= ARENA_BYTES &&
           memcmp(arena->holders + offset, (char[MAX_BYTES]){0}, bytes) == 0;
}

static bool has_room(const struct model *model, size_t bytes) {
    for (uint64_t serial = 1; serial <= model->serials; serial++)
        for (size_t offset = 0; offset < ARENA_BYTES; offset++)
            if (is_free(&model->arenas[serial], offset, bytes))
                return true;
    return false;
}

/* The last rank asks for the most. */
static void exchange_reports(struct model *model, size_t bytes) {
    for (int done = 0; done == 0;) {
        struct free_report reports[RANKS];
        size_t most;
        for (int rank = 0; rank < RANKS; rank++)
            reports[rank] = free_list_report(&model->lists[rank], rank == RANKS - 1 ? bytes : 1);
        for (int rank = 0; rank < RANKS; rank++)
            done += free_list_apply(&model->lists[rank], reports, RANKS, rank, MAX_BYTES, &most);
        assert_true((done == 0 || done == RANKS) && most == bytes);
    }
}

static void allocate(struct model *model, int index, size_t bytes) {
    struct arena_place *places = model->blocks[index].places;
    exchange_reports(model, bytes);
    const bool grows = !has_room(model, bytes);
    model->serials += grows;
    assert_true(model->serials < ARENAS);
    for (int rank = 0; rank < RANKS; rank++) {
        struct free_list *list = &model->lists[rank];
        assert_true(free_list_reserve(list) && free_list_has_room(list, bytes) == !grows);
        if (grows)
            free_list_add_arena(list, &model->arenas[model->serials], model->serials, ARENA_BYTES);
        places[rank] = free_list_take(list, bytes);
        assert_true(places[rank].arena == places[0].arena &&
                    places[rank].offset == places[0].offset);
        places[0].arena->blocks[rank]++;
    }
    assert_true(is_free(places[0].arena, places[0].offset, bytes));
    memset(places[0].arena->holders + places[0].offset, ALL_RANKS, bytes);
    model->blocks[index].bytes = bytes;
    model->blocks[index].holders = ALL_RANKS;
}

static void release(struct model *model, int index, int rank, bool drops) {
    const struct arena_place place = model->blocks[index].places[rank];
    if (!(model->blocks[index].holders >> rank & 1))
        return;
    const uint64_t serial = (uint64_t)(place.arena - model->arenas);
    const unsigned holders = model->blocks[index].holders &= ~(1U << rank);
    memset(place.arena->holders + place.offset, (int)holders, model->blocks[index].bytes);
    free_list_release(&model->lists[rank], place.arena, place.range);
    if (--place.arena->blocks[rank] == 0 && drops) {
        free_list_drop_arena(&model->lists[rank], serial);
        place.arena->is_dropped = true;
    }
}

static void it_grows_only_when_nothing_is_free_on_all(void **state) {
    static struct model model;
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS; round++) {
        /* Now and then many more than one report holds. */
        for (int frees = random_one_in(&random, 100) ? 1000 : 2; frees > 0; frees--)
            release(&model, (int)random_below(&random, BLOCKS), (int)random_below(&random, RANKS),
                    random_one_in(&random, 4));
        const int index = (int)random_below(&random, BLOCKS);
        if (!model.blocks[index].holders)
            allocate(&model, index, 1 + random_below(&random, MAX_BYTES));
    }
    for (int rank = 0; rank < RANKS; rank++) {
        for (uint64_t serial = 1; serial <= model.serials; serial++)
            free_list_drop_arena(&model.lists[rank], serial);
        assert_int_equal(model.lists[rank].arenas, 0);
        free_list_destroy(&model.lists[rank]);
    }
}

int test_free_list(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_grows_only_when_nothing_is_free_on_all)};
    return cmocka_run_group_tests_name("free list", tests, NULL, NULL);
}
