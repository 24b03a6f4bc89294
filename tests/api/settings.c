/* TUTTI_* variables, as a program that creates a communicator meets them. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/suite.h"

/* A NULL value leaves the variable unset on this rank. */
static tutti_status join_with(struct rank *rank, const char *variable, const char *value) {
    const tutti_config config = rank_config();
    CHECK(!value || setenv(variable, value, 1) == 0);
    const tutti_status status = rank_try_join(rank, &config);
    CHECK(unsetenv(variable) == 0);
    return status;
}

static void bad_values(struct rank *rank) {
    static const char *const rows[][2] = {
        {"TUTTI_CHUNK_SIZE", "lots"},       {"TUTTI_CHUNK_SIZE", "1K"},
        {"TUTTI_CHUNK_SIZE", "64Q"},        {"TUTTI_CHUNK_SIZE", "99999999999999999999"},
        {"TUTTI_ONE_SHOT_LIMIT", "-1"},     {"TUTTI_ONE_SHOT_LIMIT", "17179869184G"},
        {"TUTTI_TIMEOUT_MS", "soon"},       {"TUTTI_DETERMINISTIC", "perhaps"},
        {"TUTTI_TRANSPORTS", "shm,pigeon"}, {"TUTTI_MAX_BLOCKS", "0"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const bool mine = rank->index == (int)i % rank->size;
        CHECK_STATUS(join_with(rank, rows[i][0], mine ? rows[i][1] : NULL), TUTTI_ERR_ARGUMENT);
        CHECK_ERROR_SAYS("%s", rows[i][0]);
    }
}

/* Ranks compare these settings, so creation succeeds only if the spellings mean the same. */
static void spellings(struct rank *rank) {
    static const char *const rows[][4] = {
        {"TUTTI_CHUNK_SIZE", "1M", " 1MiB ", "1048576"},
        {"TUTTI_DETERMINISTIC", "on", "True", " 1"},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        CHECK_OK(join_with(rank, rows[i][0], rows[i][1 + rank->index]));
        batch_run_sample(rank);
        rank_leave(rank);
    }
}

static void differing_values(struct rank *rank) {
    CHECK_STATUS(join_with(rank, "TUTTI_CHUNK_SIZE", rank->index == 2 ? "8K" : "16K"),
                 TUTTI_ERR_MISMATCH);
    CHECK_ERROR_SAYS("TUTTI_CHUNK_SIZE");
    CHECK_ERROR_SAYS("rank 2");
}

static void no_transport_is_left(struct rank *rank) {
    CHECK_STATUS(join_with(rank, "TUTTI_TRANSPORTS", "shm"), TUTTI_ERR_UNSUPPORTED);
    CHECK_ERROR_SAYS("TUTTI_TRANSPORTS");
}

static int capture(int descriptor) {
    const int file = memfd_create("output", MFD_CLOEXEC);
    CHECK(file >= 0 && dup2(file, descriptor) == descriptor);
    return file;
}

static void misspelt_variable(struct rank *rank) {
    char text[512] = "";
    const int own_errors = dup(STDERR_FILENO);
    const int output = capture(STDOUT_FILENO), errors = capture(STDERR_FILENO);
    CHECK_OK(join_with(rank, "TUTTI_CHUNK_SIZ", "8K"));
    CHECK(own_errors >= 0 && dup2(own_errors, STDERR_FILENO) == STDERR_FILENO);

    CHECK(pread(output, text, sizeof text - 1, 0) == 0);
    CHECK(pread(errors, text, sizeof text - 1, 0) > 0);
    CHECK_THAT(strstr(text, "TUTTI_CHUNK_SIZ ") && strstr(text, "TUTTI_CHUNK_SIZE"), "%s", text);
}

const struct test setting_tests[] = {
    {"a bad setting on one rank", bad_values, 3, .flags = NO_COMM},
    {"spellings of one setting", spellings, 3, .flags = HOST_ONLY | NO_COMM},
    {"differing settings", differing_values, 3, .flags = NO_COMM},
    {"no transport is left", no_transport_is_left, 3, .flags = GPU_ONLY | NO_COMM},
    {"a misspelt variable", misspelt_variable, 1, .flags = HOST_ONLY | NO_COMM | OWN_PROCESSES},
    {0},
};
