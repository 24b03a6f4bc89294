/* Communicators that TUTTI_PROFILE tunes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/suite.h"

/* Every kind of memory gets the same sections, for 2 ranks and for 3. */
static int use_profile(const char *for_two, const char *for_three) {
    static const char *const memories[] = {"host", "gpu", "shared gpu"};
    char path[32];
    const int file = memfd_create("profile", MFD_CLOEXEC);
    CHECK(file >= 0);
    dprintf(file, "tutti-profile 1\n");
    for (size_t i = 0; i < LENGTH(memories); i++)
        dprintf(file, "[%s, 2 ranks]\n%s\n[%s, 3 ranks]\n%s\n", memories[i], for_two, memories[i],
                for_three);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    setenv("TUTTI_PROFILE", path, true);
    return file;
}

static void expect_description(const struct rank *rank, const char *wanted) {
    char text[8192];
    tutti_comm_describe(rank->comm, text, sizeof text);
    CHECK_THAT(strstr(text, wanted), "\"%s\" is not in:\n%s", wanted, text);
}

static void each_size_takes_its_section(struct rank *rank) {
    const int file = use_profile("one_shot_limit = 2K", "one_shot_limit = 3K");
    rank_join(rank);
    expect_description(rank, "\nallreduce up to 3 KiB:");
    close(file); /* a child, as after a failure, must not need the file */
    struct rank part = rank_split(rank, rank->index / 2, 0);
    if (part.size == 2)
        expect_description(&part, "\nallreduce up to 2 KiB:");
    else
        expect_description(&part, ", 1 rank]: none\n");
    batch_run_sample(&part);
    rank_leave(&part);
}

static void a_variable_overrides_it(struct rank *rank) {
    use_profile("one_shot_limit = 2K", "");
    setenv("TUTTI_ONE_SHOT_LIMIT", "1K", true);
    rank_join(rank);
    expect_description(rank, "\nallreduce up to 1 KiB:");
}

static void expect_refusal(struct rank *rank, tutti_status status, const char *reason) {
    const tutti_config config = rank_config();
    CHECK(rank_try_join(rank, &config) == status);
    CHECK_THAT(strstr(tutti_last_error(), reason), "it said: %s", tutti_last_error());
}

static void all_ranks_refuse_together(struct rank *rank) {
    use_profile(rank->index == 0 ? "chunk_size = 64K" : "CHUNK_SIZE=65536 # the same", "");
    rank_join(rank);
    rank_leave(rank);
    if (rank->index == 1)
        unsetenv("TUTTI_PROFILE");
    expect_refusal(rank, TUTTI_ERR_MISMATCH, "TUTTI_PROFILE differs");
    use_profile("", rank->index == 1 ? "chunk = 64K" : "");
    expect_refusal(rank, TUTTI_ERR_ARGUMENT, "line 5: \"chunk\"");
    use_profile("transports = pigeon", "");
    expect_refusal(rank, TUTTI_ERR_ARGUMENT, "\"pigeon\"");
    use_profile("transports = mpi", "");
    expect_refusal(rank, TUTTI_ERR_UNSUPPORTED, "TUTTI_PROFILE chose the transports");
    setenv("TUTTI_PROFILE", rank->index == 1 ? "/absent/profile" : "", true);
    expect_refusal(rank, TUTTI_ERR_ARGUMENT, "(/absent/profile): cannot read it");
}

enum { FRESH = NO_COMM | OWN_PROCESSES };

const struct test profile_tests[] = {
    {"profile: each size takes its section", each_size_takes_its_section, 3, .flags = FRESH},
    {"profile: a variable overrides it", a_variable_overrides_it, 2, .flags = FRESH | HOST_ONLY},
    {"profile: all ranks refuse together", all_ranks_refuse_together, 2,
     .flags = FRESH | HOST_ONLY},
    {0},
};
