/* What libraries that wrap Tutti need: defaults for settings, cancelled groups and idleness. */
#include <string.h>

#include "api/suite.h"

static bool setting_is(const tutti_config *config, const char *line) {
    char text[2048];
    tutti_config_describe(config, text, sizeof text);
    return strstr(text, line);
}

static void defaults(struct rank *rank) {
    tutti_config config = TUTTI_CONFIG_INIT;
    CHECK_OK(tutti_setting_set_default("TUTTI_DETERMINISTIC", " Yes"));
    CHECK_OK(tutti_setting_set_default("TUTTI_MAX_BLOCKS", "5"));
    CHECK_STATUS(tutti_setting_set_default("TUTTI_MAX_BLOCKS", "many"), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_setting_set_default("TUTTI_MAX_BLOCK", "5"), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_setting_set_default(NULL, "5"), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_setting_set_default("TUTTI_PLUGINS", "a.so"), TUTTI_ERR_UNSUPPORTED);
    CHECK(setting_is(&config, "TUTTI_DETERMINISTIC=on\n") &&
          setting_is(&config, "TUTTI_MAX_BLOCKS=5\n"));
    config.max_blocks = 6;
    CHECK(setting_is(&config, "TUTTI_MAX_BLOCKS=6\n"));
    CHECK_OK(tutti_setting_set_default("TUTTI_MAX_BLOCKS", NULL));
    CHECK_OK(tutti_setting_set_default("TUTTI_DETERMINISTIC", ""));
    CHECK(setting_is(NULL, "TUTTI_DETERMINISTIC=off\n") &&
          setting_is(NULL, "TUTTI_MAX_BLOCKS=auto\n"));
}

/* Only rank 0 makes these calls, so any that ran would end in a mismatch. */
static void cancelled_groups(struct rank *rank) {
    if (rank->index == 0) {
        CHECK_STATUS(tutti_group_cancel(), TUTTI_ERR_USAGE);
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
        CHECK_OK(tutti_group_cancel());
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_group_cancel());
        CHECK_STATUS(tutti_group_end(), TUTTI_ERR_USAGE);
        CHECK_ERROR_SAYS("cancelled");
    }
    batch_run_sample(rank);
}

static void idleness(struct rank *rank) {
    tutti_device *device;
    tutti_stream stream;
    CHECK_OK(tutti_device_open(rank->device, &device));
    CHECK_OK(tutti_stream_create(device, &stream));
    CHECK(tutti_comm_is_idle(rank->comm) && tutti_comm_is_idle(NULL));
    if (rank->index == 1)
        rank_barrier(rank);
    CHECK_OK(tutti_barrier(rank->comm, stream));
    if (rank->index == 0) {
        CHECK(!tutti_comm_is_idle(rank->comm));
        rank_barrier(rank);
    }
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK(tutti_comm_is_idle(rank->comm) && !tutti_comm_was_captured(rank->comm));
    CHECK_OK(tutti_stream_destroy(device, stream));
    tutti_device_close(device);
}

static void current_gpu_and_peers(struct rank *rank) {
    tutti_device *own, *host;
    int ordinal;
    CHECK_STATUS(tutti_device_current(NULL), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_device_current(&ordinal));
    CHECK(ordinal == rank->device);
    CHECK_OK(tutti_device_open(ordinal, &own));
    CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
    CHECK_OK(tutti_device_enable_peer_access(own, own));
    CHECK_STATUS(tutti_device_enable_peer_access(own, host), TUTTI_ERR_UNSUPPORTED);
    CHECK_STATUS(tutti_device_enable_peer_access(own, NULL), TUTTI_ERR_ARGUMENT);
    tutti_device_close(own);
    tutti_device_close(host);
}

const struct test wrapper_tests[] = {
    {"wrappers: defaults for settings", defaults, 1, .flags = HOST_ONLY | NO_COMM},
    {"wrappers: nothing of a cancelled group runs", cancelled_groups, 2, .flags = 0},
    {"wrappers: idle only once its calls have ended", idleness, 2, .flags = OWN_COMM},
    {"wrappers: the current GPU, and peer access", current_gpu_and_peers, 2, .flags = GPU_ONLY},
    {0},
};
