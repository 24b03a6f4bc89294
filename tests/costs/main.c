/* Runs the tests of costs, and keeps their counts. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "costs/suite.h"

_Thread_local uint64_t threads_started, blocks_run;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void) {
    blocks_run++;
}

__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    threads_started++;
    return __real_pthread_create(thread, attributes, run, argument);
}
/* NOLINTEND(bugprone-reserved-identifier) */

void require(bool condition, const char *text, const char *file, int line) {
    if (condition)
        return;
    fprintf(stderr, "%s:%d: %s does not hold; the last error is: %s\n", file, line, text,
            tutti_last_error());
    abort();
}

struct rank_args {
    tutti_id id;
    int rank;
    void (*body)(tutti_comm *comm, void *data);
    void *data;
};

static void *run_rank(void *argument) {
    const struct rank_args *args = argument;
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_comm *comm;
    config.timeout_ms = 60000;
    REQUIRE_OK(tutti_comm_create(&args->id, args->rank, 2, TUTTI_HOST, &config, &comm));
    args->body(comm, args->data);
    tutti_comm_destroy(comm);
    return NULL;
}

void on_two_ranks(void (*body)(tutti_comm *comm, void *data), void *data) {
    struct rank_args first = {.body = body, .data = data};
    pthread_t thread;
    REQUIRE_OK(tutti_id_create(&first.id));
    struct rank_args second = {first.id, 1, body, data};
    REQUIRE(pthread_create(&thread, NULL, run_rank, &second) == 0);
    run_rank(&first);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

int main(void) {
    return test_range_tree() + test_free_list() + test_scaling() + test_threads() > 0;
}
