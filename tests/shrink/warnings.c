/* A creation or a shrink that waits for a rank says so before its timeout. */
#include <stdatomic.h>
#include <string.h>

#include "shrink/suite.h"

static atomic_int warnings;

static void count_warning(void *words, tutti_log_level level, const char *text) {
    warnings += level == TUTTI_LOG_WARNING && strstr(text, words);
}

static tutti_config short_timeout(void) {
    tutti_config config = rank_config();
    config.timeout_ms = 100;
    return config;
}

void creation_warns(struct rank *rank) {
    const tutti_id id = rank_new_id(rank);
    const tutti_config config = short_timeout();
    tutti_comm *comm;
    CHECK_OK(tutti_log_set_callback(count_warning, "in tutti_comm_create for ranks 1-2"));
    CHECK_STATUS(tutti_comm_create(&id, 0, 3, TUTTI_HOST, &config, &comm), TUTTI_ERR_TIMEOUT);
    CHECK_OK(tutti_log_set_callback(NULL, NULL));
    CHECK(warnings == 1);
}

/* The victim, rank 1, never comes. */
void shrink_warns(struct rank *rank) {
    struct rank kept = join_scenario(rank);
    const tutti_config config = short_timeout();
    if (!is_victim(rank)) {
        CHECK_OK(tutti_log_set_callback(count_warning, "in tutti_comm_shrink for rank 1"));
        CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, &config, &kept.comm));
        CHECK_OK(tutti_log_set_callback(NULL, NULL));
        CHECK(warnings == 1);
        check_successor(&kept);
    }
    rank_barrier(rank);
}
