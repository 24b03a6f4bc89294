/* Allocations, views and copies, and what they refuse. */
#include <stdlib.h>
#include <string.h>

#include "device/suite.h"
#include "support/footprint.h"

enum kind { PLAIN, POOL, PINNED, KINDS };

static tutti_status allocate(const struct fixture *fixture, enum kind kind, size_t bytes,
                             tutti_memory **memory) {
    if (kind == POOL)
        return tutti_memory_allocate_async(fixture->device, bytes,
                                           tutti_device_upload_stream(fixture->device), memory);
    return (kind == PLAIN ? tutti_memory_allocate : tutti_memory_allocate_pinned)(fixture->device,
                                                                                  bytes, memory);
}

static void copy_between(const struct fixture *fixture, enum kind to_kind, enum kind from_kind) {
    enum { BYTES = 1000 };
    unsigned char ones[BYTES], twos[BYTES], seen[BYTES] = {0};
    tutti_memory *to, *from;
    CHECK_OK(allocate(fixture, to_kind, BYTES, &to));
    CHECK_OK(allocate(fixture, from_kind, BYTES, &from));
    CHECK((uintptr_t)tutti_memory_pointer(to) % 256 == 0 && tutti_memory_size(to) == BYTES);
    CHECK_OK(tutti_memory_upload(to, 0, memset(ones, 1, BYTES), BYTES));
    CHECK_OK(tutti_memory_upload(from, 0, ones, BYTES));
    CHECK_OK(
        tutti_memory_copy_from_pointer(from, 7, memset(twos, 2, BYTES), 301, fixture->streams[0]));
    CHECK_OK(tutti_memory_copy(to, 699, from, 7, 301, fixture->streams[1]));
    CHECK_OK(tutti_memory_copy_to_pointer(seen + 1, to, 698, 302, fixture->streams[2]));
    CHECK_OK(tutti_stream_synchronize(fixture->device, fixture->streams[2]));
    CHECK(seen[0] == 0 && seen[1] == 1 && memcmp(seen + 2, twos, 301) == 0 && seen[303] == 0);
    CHECK_BYTES(to, 0, 699, 1);

    CHECK_OK(tutti_memory_copy_from_pointer(to, 0, tutti_memory_pointer(from), 8, NULL));
    CHECK_BYTES(to, 7, 1, 2);
    CHECK_OK(tutti_memory_free(to));
    CHECK_OK(tutti_memory_free(from));
}

static void copies_between_kinds(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    for (int pair = 0; pair < KINDS * KINDS; pair++)
        copy_between(&fixture, pair / KINDS, pair % KINDS);
    fixture_close(&fixture);
}

static void no_bytes_and_too_many(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        tutti_memory *memory, *halves[2];
        CHECK_OK(allocate(&fixture, kind, 0, &memory));
        CHECK(memory && !tutti_memory_pointer(memory));
        CHECK_OK(tutti_memory_split(memory, 2, halves));
        CHECK_OK(tutti_memory_copy(halves[0], 0, halves[1], 0, 0, fixture.streams[0]));
        CHECK_OK(tutti_memory_upload(memory, 0, NULL, 0));
        CHECK_OK(kind == POOL ? tutti_memory_free_async(memory, NULL) : tutti_memory_free(memory));
        CHECK_OK(tutti_memory_free(halves[0]));
        CHECK_OK(tutti_memory_free(halves[1]));

        CHECK_STATUS(allocate(&fixture, kind, SIZE_MAX, &memory), TUTTI_ERR_NO_MEMORY);
        CHECK(!memory);
        CHECK_STATUS(allocate(&fixture, kind, 1, NULL), TUTTI_ERR_ARGUMENT);
    }
    fixture_close(&fixture);
}

static void views_and_splits(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *whole = filled_memory(&fixture, 100, 0), *nines = filled_pinned(&fixture, 20, 9);
    tutti_memory *middle, *thirds[3];
    CHECK_OK(tutti_memory_view(whole, 10, 60, &middle));
    CHECK_OK(tutti_memory_split(middle, 3, thirds));
    CHECK_OK(tutti_memory_free(middle));
    for (size_t i = 0; i < 3; i++)
        CHECK(tutti_memory_size(thirds[i]) == 20 &&
              tutti_memory_pointer(thirds[i]) == (char *)tutti_memory_pointer(whole) + 10 + 20 * i);
    CHECK_OK(tutti_memory_copy(thirds[1], 0, nines, 0, 20, fixture.streams[0]));
    CHECK_OK(tutti_memory_copy(thirds[2], 0, thirds[1], 0, 20, fixture.streams[1]));
    for (size_t i = 0; i < 3; i++)
        CHECK_OK(tutti_memory_free(thirds[i]));
    CHECK_BYTES(whole, 0, 30, 0);
    CHECK_BYTES(whole, 30, 40, 9);
    CHECK_BYTES(whole, 70, 30, 0);
    CHECK_OK(tutti_memory_free(whole));
    CHECK_OK(tutti_memory_free(nines));
    fixture_close(&fixture);
}

static void bad_ranges(struct rank *rank) {
    static const size_t ranges[][2] = {{0, 51}, {50, 1}, {51, 0}, {SIZE_MAX, 2}, {2, SIZE_MAX}};
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *whole = filled_memory(&fixture, 200, 5), *half, *other, *views[3];
    char bytes[64];
    CHECK_OK(tutti_memory_view(whole, 0, 50, &half));
    CHECK_OK(tutti_memory_view(whole, 100, 100, &other));
    for (size_t i = 0; i < LENGTH(ranges); i++) {
        const size_t offset = ranges[i][0], length = ranges[i][1];
        CHECK_STATUS(tutti_memory_view(half, offset, length, views), TUTTI_ERR_LENGTH);
        CHECK_STATUS(tutti_memory_copy(half, offset, other, 0, length, NULL), TUTTI_ERR_LENGTH);
        CHECK_STATUS(tutti_memory_copy(other, 0, half, offset, length, NULL), TUTTI_ERR_LENGTH);
        CHECK_STATUS(tutti_memory_upload(half, offset, bytes, length), TUTTI_ERR_LENGTH);
        CHECK_STATUS(tutti_memory_download(bytes, half, offset, length), TUTTI_ERR_LENGTH);
    }
    CHECK_STATUS(tutti_memory_split(half, 3, views), TUTTI_ERR_LENGTH);
    CHECK_ERROR_SAYS("tutti_memory_split: 50 bytes do not split into 3");
    CHECK_STATUS(tutti_memory_split(half, 0, views), TUTTI_ERR_LENGTH);
    CHECK_STATUS(tutti_memory_copy(whole, 49, half, 0, 50, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_memory_upload(half, 0, NULL, 1), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_memory_acquire(half, 0, NULL), TUTTI_ERR_ARGUMENT);
    CHECK_BYTES(whole, 0, 200, 5);
    CHECK_OK(tutti_memory_free(half));
    CHECK_OK(tutti_memory_free(other));
    CHECK_OK(tutti_memory_free(whole));
    fixture_close(&fixture);
}

static void check_unusable(tutti_memory *memory, tutti_status status) {
    tutti_memory *view;
    char byte = 0;
    CHECK_STATUS(tutti_memory_view(memory, 0, 0, &view), status);
    CHECK_STATUS(tutti_memory_split(memory, 1, &view), status);
    CHECK_STATUS(tutti_memory_upload(memory, 0, &byte, 1), status);
    CHECK_STATUS(tutti_memory_copy_to_pointer(&byte, memory, 0, 1, NULL), status);
    CHECK_STATUS(tutti_memory_release(memory, TUTTI_READ, NULL), status);
    CHECK_STATUS(tutti_memory_wait(memory, TUTTI_WRITE), status);
    CHECK(!tutti_memory_pointer(memory) && !tutti_memory_size(memory));
}

static void bad_frees(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        tutti_memory *memory, *view;
        CHECK_OK(allocate(&fixture, kind, 10, &memory));
        CHECK_OK(tutti_memory_view(memory, 0, 10, &view));
        CHECK_STATUS(tutti_memory_free_async(view, NULL), TUTTI_ERR_USAGE);
        CHECK_STATUS(tutti_memory_free_async(memory, fixture.streams[0]),
                     kind == POOL ? TUTTI_OK : TUTTI_ERR_USAGE);
        CHECK_STATUS(tutti_memory_free(memory), kind == POOL ? TUTTI_ERR_USAGE : TUTTI_OK);

        /* It probably gets the freed one's place. */
        tutti_memory *successor = filled_memory(&fixture, 10, 3);
        CHECK_STATUS(tutti_memory_free(memory), TUTTI_ERR_USAGE);
        CHECK_ERROR_SAYS("already freed");
        CHECK_STATUS(tutti_memory_free_async(memory, NULL), TUTTI_ERR_USAGE);
        check_unusable(memory, TUTTI_ERR_USAGE);
        check_unusable(view, TUTTI_ERR_USAGE);
        CHECK_OK(tutti_memory_free(view));
        CHECK_STATUS(tutti_memory_free(view), TUTTI_ERR_USAGE);
        CHECK_BYTES(successor, 0, 10, 3);
        CHECK_OK(tutti_memory_free(successor));
    }
    check_unusable(NULL, TUTTI_ERR_ARGUMENT);
    check_unusable((tutti_memory *)rank, TUTTI_ERR_ARGUMENT);
    check_unusable(fixture.streams[0], TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_memory_free((tutti_memory *)rank), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_memory_free(NULL));
    fixture_close(&fixture);
}

static void imports(struct rank *rank) {
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *owner = filled_memory(&fixture, 100, 1), *twos = filled_pinned(&fixture, 50, 2);
    tutti_memory *import;
    char *pointer = (char *)tutti_memory_pointer(owner) + 50;
    CHECK_OK(tutti_memory_import(fixture.device, pointer, 50, &import));
    CHECK(tutti_memory_pointer(import) == pointer);
    CHECK_OK(tutti_memory_copy(import, 0, twos, 0, 50, fixture.streams[0]));
    CHECK_STATUS(tutti_memory_free_async(import, NULL), TUTTI_ERR_USAGE);
    CHECK_OK(tutti_memory_free(import));
    CHECK_BYTES(owner, 0, 50, 1);
    CHECK_BYTES(owner, 50, 50, 2);
    CHECK_STATUS(tutti_memory_import(fixture.device, NULL, 1, &import), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_memory_import(fixture.device, pointer, SIZE_MAX, &import), TUTTI_ERR_LENGTH);
    if (rank->device != TUTTI_HOST)
        CHECK_STATUS(tutti_memory_import(fixture.device, rank, 1, &import),
                     TUTTI_ERR_DEVICE_MISMATCH);
    CHECK_OK(tutti_memory_free(owner));
    CHECK_OK(tutti_memory_free(twos));
    fixture_close(&fixture);
}

static void touch_each_byte(const struct fixture *fixture, tutti_memory *memory, size_t first,
                            size_t end) {
    for (size_t i = first; i < end; i++) {
        tutti_memory *view;
        tutti_stream stream = fixture->streams[i % FIXTURE_STREAMS];
        CHECK_OK(tutti_memory_view(memory, i, 1, &view));
        CHECK_OK(tutti_memory_acquire(view, TUTTI_WRITE, stream));
        CHECK_OK(tutti_memory_release(view, TUTTI_WRITE, stream));
        CHECK_OK(tutti_memory_free(view));
        if (i % 16 == 0)
            CHECK_OK(tutti_device_synchronize(fixture->device));
    }
}

static void finished_uses_are_forgotten(struct rank *rank) {
    enum { FIRST = 500, ALL = 5000 };
    const struct fixture fixture = fixture_open(rank->device);
    tutti_memory *memory = filled_memory(&fixture, ALL, 0);
    touch_each_byte(&fixture, memory, 0, FIRST);
    const struct footprint before = footprint_now();
    touch_each_byte(&fixture, memory, FIRST, ALL);
    footprint_check_flat(before, ALL - FIRST);
    CHECK_OK(tutti_memory_free(memory));
    fixture_close(&fixture);
}

const struct test memory_tests[] = {
    {"copies between all kinds of memory", copies_between_kinds, 1, .flags = NO_COMM},
    {"no bytes, and too many", no_bytes_and_too_many, 1, .flags = NO_COMM},
    {"views and splits", views_and_splits, 1, .flags = NO_COMM},
    {"bad ranges", bad_ranges, 1, .flags = NO_COMM},
    {"bad frees", bad_frees, 1, .flags = NO_COMM},
    {"imports", imports, 1, .flags = NO_COMM},
    {"finished uses are forgotten", finished_uses_are_forgotten, 1, .flags = NO_COMM},
    {0},
};
