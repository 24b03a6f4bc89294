/* Every setting of a communicator: the defaults, then its config, then the TUTTI_* variables. */
#ifndef BASE_SETTINGS_H
#define BASE_SETTINGS_H

#include <tutti/comm.h>

#include "base/text.h"

enum { SETTING_AUTO = -1, SETTING_TEXT_SIZE = 128, MOST_MULTICAST_OBJECTS = 128 };
enum { LONGEST_HOLD_MS = 24 * 60 * 60 * 1000 };

/* Plain data, which ranks exchange to compare it. */
struct settings {
    _Atomic int64_t timeout_ms; /* any thread may change it */
    int64_t hold_ms;
    int64_t max_blocks;
    int64_t blocks;
    int64_t deterministic;
    int64_t fuse_groups;
    int64_t one_shot_limit;
    int64_t staged_one_shot_limit;
    int64_t chunk_size;
    int64_t copy_engine_limit;
    int64_t multicast_objects;
    int64_t simd; /* the highest reduce_level allowed */
    int64_t log;
    bool nonblocking;
    char transports[SETTING_TEXT_SIZE];
    char name[SETTING_TEXT_SIZE];
    char interfaces[SETTING_TEXT_SIZE];
    char home[SETTING_TEXT_SIZE]; /* the host on which the holders of an id meet */
    tutti_nccl_config nccl;       /* without its pointer, whose text is the next field */
    char net_name[SETTING_TEXT_SIZE];
};

/* `config` may be NULL. After a failure every field still holds a usable value. */
tutti_status settings_load(const tutti_config *config, struct settings *settings);
void settings_set_timeout(struct settings *settings, int64_t timeout_ms);

/* TUTTI_SOCKET_IFNAME alone, for making an id. It logs nothing; a bad value counts as none. */
void settings_load_interfaces(struct settings *settings);

/* TUTTI_ERR_MISMATCH if a setting that all ranks must share differs between the two. */
tutti_status settings_compare(const struct settings *a, int rank_a, const struct settings *b,
                              int rank_b);

/* A line of NAME=value for each, in a spelling that would be read back. */
void settings_describe(const struct settings *settings, struct text *text);

static inline size_t setting_or(int64_t setting, size_t automatic) {
    return setting == SETTING_AUTO ? automatic : (size_t)setting;
}

#endif
