/* Profiles as people edit them, and what `tutti tune` concludes from timings. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/profile.h"
#include "base/settings_table.h"
#include "clients/cli/comparison.h"
#include "unit/suite.h"

#define START "tutti-profile 1\n"

static const struct profile_heading EIGHT_ON_HOST = {PROFILE_HOST, 8, 1};

static struct settings settings_from(const char *text, struct profile_heading heading) {
    struct profile_section section;
    struct settings settings = {0};
    FOR_EACH_SETTING (setting)
        if (setting_is_number(setting))
            *(int64_t *)((char *)&settings + setting->offset) = setting->initial;
    if (profile_find(text, heading, &section) != TUTTI_OK)
        fail_msg("[%s] is refused: %s", text, tutti_last_error());
    profile_apply(&section, &settings);
    return settings;
}

static void edits_read_the_same(void **state) {
    static const char *const texts[] = {
        START "[host, 8 ranks]\nchunk_size = 256 KiB\ntransports = shm,mpi\n",
        "\xef\xbb\xbftutti-profile 1\r\n\r\n[host, 8 "
        "ranks]\r\nchunk_size=256K\r\ntransports=shm,mpi",
        "# mine\r Tutti-Profile\t1 \r\t[ HOST  8 Ranks, 1 node ] # x\r  Chunk_Size\t=  0.25mb # y\r"
        "TUTTI_TRANSPORTS = \"shm, mpi\"\r",
        START "\u00a0[host,\u00a08 ranks] ; z\nchunk_size\u00a0= 256\u00a0KiB\ntransports=shm mpi",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const struct settings settings = settings_from(texts[i], EIGHT_ON_HOST);
        assert_int_equal(settings.chunk_size, 256 << 10);
        assert_int_equal(settings.one_shot_limit, SETTING_AUTO);
        assert_string_equal(settings.transports, "shm,mpi");
    }
}

static void the_last_section_that_fits_counts(void **state) {
    const char *text = START "[gpu, 8 ranks]\nblocks = 1\nchunk_size = 4K\n"
                             "[gpu, 8 ranks]\nblocks = 2\n[shared gpu, 8 ranks]\nblocks = 3\n"
                             "[gpu, 8 ranks, 2 nodes]\nblocks = 4\n[gpu, 4 ranks]\nblocks = 5\n";
    const struct profile_heading headings[] = {
        {PROFILE_GPU, 8, 1}, {PROFILE_SHARED_GPU, 8, 1}, {PROFILE_GPU, 8, 2}, {PROFILE_GPU, 4, 1}};
    for (size_t i = 0; i < COUNT_OF(headings); i++) {
        assert_int_equal(settings_from(text, headings[i]).blocks, 2 + i);
        assert_int_equal(settings_from(text, headings[i]).chunk_size, SETTING_AUTO);
    }
    assert_int_equal(settings_from(text, EIGHT_ON_HOST).blocks, SETTING_AUTO);
}

#define UUID "GPU-00112233-4455-6677-8899-aabbccddeeff"

static void multicast_is_on_for_a_gpu_whose_last_check_passed(void **state) {
    const unsigned char *gpu =
        (const unsigned char *)"\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff";
    const char *mixed =
        START "[host, 8 ranks]\nblocks = 3\n[ Multicast ]\n"
              "gpu-00112233-4455-6677-8899-AABBCCDDEEFF=Yes\n[gpu, 2 ranks]\nblocks = 4";
    assert_true(profile_allows_multicast(mixed, gpu));
    assert_int_equal(settings_from(mixed, EIGHT_ON_HOST).blocks, 3);
    assert_int_equal(settings_from(mixed, (struct profile_heading){PROFILE_GPU, 2, 1}).blocks, 4);
    assert_false(profile_allows_multicast(mixed, (unsigned char[PROFILE_UUID_BYTES]){0}));
    assert_false(profile_allows_multicast(START "[gpu, 8 ranks]\ntransports = multicast", gpu));
    assert_false(profile_allows_multicast(
        START "[multicast]\n" UUID " = on\n[multicast]\n" UUID " = off", gpu));
}

static void a_bad_line_is_named(void **state) {
    static const char *const cases[][2] = {
        {" \n# only this\n", "it is empty"},
        {"\n[host, 8 ranks]\n", "line 2: a profile starts with"},
        {"tutti-profile 2\n", "line 1: this Tutti reads format 1, not 2"},
        {START "blocks = 8\n", "line 2: a heading such as"},
        {START "\r\n[host, 8 ranks\r\n", "line 3: a heading looks like"},
        {START "[shared host, 8 ranks]", "line 2: a heading looks like"},
        {START "[gpu, 0 ranks]", "line 2: a heading looks like"},
        {START "[multicast]\nblocks = 8", "line 3: a line of [multicast] has"},
        {START "[multicast]\n" UUID " = maybe", "line 3: a line of [multicast] has"},
        {START "[gpu, 2 ranks]\n" UUID " = on", "line 3: \"" UUID "\" is not one of"},
        {START "[", "line 2: a heading looks like"},
        {START "[gpu, 2 ranks]\nblocks 8\n", "line 3: \"blocks 8\" is neither"},
        {START "[gpu, 2 ranks]\nblocks =\n", "line 3: \"blocks =\" is neither"},
        {START "[gpu, 2 ranks]\nstrict = on\n", "line 3: \"strict\" is not one of"},
        {START "[gpu, 2 ranks]\nchunk_size = 1\n", "line 3: TUTTI_CHUNK_SIZE is \"1\""},
        {START "[gpu, 2 ranks]\nblocks = 8\nBLOCKS = 9\n", "line 4: this section has set BLOCKS"},
    };
    struct profile_section section;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (profile_find(cases[i][0], EIGHT_ON_HOST, &section) != TUTTI_ERR_ARGUMENT ||
            !strstr(tutti_last_error(), cases[i][1]))
            fail_msg("[%s] gives: %s", cases[i][0], tutti_last_error());
}

/* The reader and the comparison of ranks rely on this. */
static void tunable_settings_are_shared_and_start_unset(void **state) {
    FOR_EACH_SETTING (setting) {
        assert_true(setting - setting_table < 64);
        assert_true(!setting->tunable || (setting->shared && (setting->kind == LIST ||
                                                              setting->initial == SETTING_AUTO)));
    }
}

static void the_fastest_candidate_wins_if_it_is_clear(void **state) {
    assert_int_equal(
        comparison_winner(&(struct comparison){3, 2, {0}, {{10, 9.9, 20}, {10, 9.9, 6}}}), 0);
    assert_int_equal(
        comparison_winner(&(struct comparison){4, 2, {0}, {{10, 9, 4, 8}, {10, 9, 11, 8}}}), 2);
}

static void a_switch_point_outvotes_a_stray_timing(void **state) {
    const struct comparison stray = {
        2, 5, {1, 2, 4, 8, 16}, {{4, 2}, {4, 5}, {4, 2}, {4, 8}, {4, 3}}};
    assert_int_equal(comparison_switch_point(&stray), 4);
    assert_int_equal(comparison_switch_point(&(struct comparison){2, 2, {1, 2}, {{4, 4}, {4, 5}}}),
                     0);
}

int test_profile(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(edits_read_the_same),
        cmocka_unit_test(the_last_section_that_fits_counts),
        cmocka_unit_test(multicast_is_on_for_a_gpu_whose_last_check_passed),
        cmocka_unit_test(a_bad_line_is_named),
        cmocka_unit_test(tunable_settings_are_shared_and_start_unset),
        cmocka_unit_test(the_fastest_candidate_wins_if_it_is_clear),
        cmocka_unit_test(a_switch_point_outvotes_a_stray_timing),
    };
    return cmocka_run_group_tests_name("profile", tests, NULL, NULL);
}
