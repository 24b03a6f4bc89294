/* What a user hands over: TUTTI_* variables, a profile, a config and an id. */
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/profile.h"
#include "base/settings.h"
#include "control/boot/id.h"
#include "fuzz/parser.h"

enum { MOST_LINES = 64, DESCRIPTION_BYTES = 1 << 14 };

/* Each line is a variable. */
static tutti_status load_from(char *lines, const tutti_config *config, struct settings *settings) {
    char *variables[MOST_LINES + 1] = {0}, **real = environ;
    char *rest = NULL;
    for (int i = 0; i < MOST_LINES && lines; i++)
        variables[i] = strtok_r(i == 0 ? lines : NULL, "\n", &rest);
    environ = variables;
    tutti_status status = settings_load(config, settings);
    environ = real;
    return status;
}

static char *text_of(struct input input) {
    char *text = strndup((const char *)input.data, input.bytes);
    REQUIRE(text);
    return text;
}

static void describe(const struct settings *settings, char description[DESCRIPTION_BYTES]) {
    struct text text = text_over(description, DESCRIPTION_BYTES);
    settings_describe(settings, &text);
}

/* Even refused settings are usable, and their numbers read back as they are described. */
static void check_settings(const struct settings *settings) {
    char description[DESCRIPTION_BYTES];
    struct settings again;
    REQUIRE(settings->timeout_ms > 0 && settings->max_blocks != 0);
    REQUIRE(settings_compare(settings, 0, settings, 1) == TUTTI_OK);
    interface_is_chosen(settings->interfaces, "eth0");
    describe(settings, description);
    REQUIRE(load_from(description, NULL, &again) == TUTTI_OK);
    REQUIRE(memcmp(settings, &again, offsetof(struct settings, nonblocking)) == 0);
}

static bool parse_variables(struct input input) {
    struct settings settings;
    char *lines = text_of(input);
    tutti_status status = load_from(lines, NULL, &settings);
    free(lines);
    REQUIRE(status == TUTTI_OK || strncmp(tutti_last_error(), "TUTTI_", strlen("TUTTI_")) == 0);
    check_settings(&settings);
    return status == TUTTI_OK;
}

static void seed_variables(FILE *seed) {
    char typed[] = "TUTTI_CHUNK_SIZE='1.5 MiB'\nTUTTI_SOCKET_IFNAME=eth, ^=eth1\nTUTTI_SIMD=avx2";
    char description[DESCRIPTION_BYTES];
    struct settings settings;
    fprintf(seed, "%s\n", typed);
    REQUIRE(load_from(typed, NULL, &settings) == TUTTI_OK);
    describe(&settings, description);
    fputs(description, seed);
}

static bool parse_profile(struct input input) {
    struct settings settings;
    struct profile_section section;
    char *text = text_of(input);
    tutti_status status = profile_find(text, (struct profile_heading){PROFILE_GPU, 8, 2}, &section);
    free(text);
    if (status != TUTTI_OK) {
        REQUIRE(strncmp(tutti_last_error(), "line ", strlen("line ")) == 0 ||
                strcmp(tutti_last_error(), "it is empty") == 0);
        return false;
    }
    REQUIRE(load_from(NULL, NULL, &settings) == TUTTI_OK);
    profile_apply(&section, &settings);
    check_settings(&settings);
    return true;
}

static void seed_profile(FILE *seed) {
    fputs("\xef\xbb\xbftutti-profile 1\r\n[shared gpu, 1 rank] # x\nblocks = 8\n"
          "[gpu, 8 ranks, 2 nodes]\nTUTTI_CHUNK_SIZE = '1.5 MiB'\ntransports = cuda_ipc, nccl\n"
          "[multicast]\nGPU-00112233-4455-6677-8899-aabbccddeeff = on\n",
          seed);
}

/* It has as many bytes as it says, as one from another version would. */
static bool parse_config(struct input input) {
    struct settings settings;
    struct input fields = input_take_piece(&input), nccl_fields = input_take_piece(&input);
    union {
        tutti_nccl_config known;
        char room[4096];
    } nccl;
    size_t bytes = fields.bytes > sizeof(tutti_config) ? fields.bytes : sizeof(tutti_config);
    char *name = text_of(input_take_piece(&input)), *transports = text_of(input);
    tutti_config *config = malloc(bytes);
    REQUIRE(config);
    size_t size = fields.bytes;
    input_take(&fields, config, bytes);
    config->size = size;
    /* A caller's bools are 0 or 1. */
    for (size_t at = offsetof(tutti_config, deterministic); at < sizeof *config; at++)
        ((unsigned char *)config)[at] &= 1;
    config->name = name[0] ? name : NULL;
    config->transports = transports[0] ? transports : NULL;
    config->nccl = nccl_fields.bytes ? &nccl.known : NULL;
    input_take(&nccl_fields, &nccl, sizeof nccl);
    nccl.known.net_name = config->name;
    tutti_status status = load_from(NULL, config, &settings);
    check_settings(&settings);
    free(config);
    free(name);
    free(transports);
    return status == TUTTI_OK;
}

static void seed_config(FILE *seed) {
    static const tutti_config config = TUTTI_CONFIG_INIT;
    static const tutti_nccl_config nccl = TUTTI_NCCL_CONFIG_INIT;
    seed_piece(seed, &config, sizeof config);
    seed_piece(seed, &nccl, sizeof nccl);
    seed_piece(seed, "name", strlen("name"));
    fputs("shm, mpi", seed);
}

/* Its addresses are only printed: nothing here connects to them. */
static bool parse_id(struct input input) {
    tutti_id id;
    struct job_id job;
    struct addresses distinct = {0};
    input_take(&input, &id, sizeof id);
    id_toggle_mask(&id, &(struct job_id){0}, 1); /* as a grow receives it */
    if (id_read(&id, &job) != TUTTI_OK)
        return false;
    REQUIRE(addresses_count(&job.home.addresses) <= MAX_ADDRESSES);
    for (int i = 0; i < addresses_count(&job.home.addresses); i++) {
        union socket_address address = addresses_at(&job.home.addresses, i, job.home.ports[0]);
        REQUIRE(address_name(&job.home.addresses, i).text[0]);
        addresses_add(&distinct, &address.any);
    }
    struct job_id child = id_derive(&job, FOR_SPLIT, 1, 0);
    memcpy(&id, &child, sizeof id);
    REQUIRE(id_read(&id, &job) == TUTTI_OK);
    return true;
}

static void seed_id(FILE *seed) {
    struct job_id job;
    REQUIRE(id_make(&job) == TUTTI_OK);
    job.home.addresses = (struct addresses){1, 1, {{192, 0, 2, 1}}, {{0x20, 0x01, 0x0d, 0xb8}}};
    fwrite(&job, sizeof job, 1, seed);
}

const struct parser parsers[] = {
    {"variables", parse_variables, seed_variables},
    {"profile", parse_profile, seed_profile},
    {"config", parse_config, seed_config},
    {"id", parse_id, seed_id},
    {0},
};
