/* The log's callback. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "observe/suite.h"

/* Not atomic: lines come one at a time. */
struct listener {
    int lines;
    bool is_retired;
    tutti_log_level level;
    tutti_status nested;
    char text[256];
};

static void note_line(void *context, tutti_log_level level, const char *text) {
    struct listener *listener = context;
    listener->lines += listener->is_retired ? 1000 : 1;
    listener->level = level;
    listener->nested = tutti_log_set_callback(NULL, NULL);
    snprintf(listener->text, sizeof listener->text, "%s", text);
}

static void *log_one_line(void *unused) {
    tutti_comm *comm;
    tutti_id id;
    if (tutti_id_create(&id) == TUTTI_OK &&
        tutti_comm_create(&id, 0, 1, TUTTI_HOST, NULL, &comm) == TUTTI_OK)
        tutti_comm_destroy(comm);
    return NULL;
}

static void in_place_of_standard_error(struct rank *rank) {
    struct listener listener = {0};
    const int file = memfd_create("log", 0), usual = dup(STDERR_FILENO);
    CHECK(dup2(file, STDERR_FILENO) == STDERR_FILENO);
    CHECK_OK(tutti_log_set_callback(note_line, &listener));
    log_one_line(NULL);
    CHECK(lseek(file, 0, SEEK_END) == 0 && listener.lines == 1);
    CHECK(listener.level == TUTTI_LOG_INFO && listener.nested == TUTTI_ERR_USAGE);
    CHECK(strncmp(listener.text, "rank 0 of 1 is ready", strlen("rank 0 of 1 is ready")) == 0);
    CHECK_OK(tutti_log_set_callback(NULL, NULL));
    log_one_line(NULL);
    CHECK(lseek(file, 0, SEEK_END) > 0 && listener.lines == 1);
    CHECK(dup2(usual, STDERR_FILENO) == STDERR_FILENO);
}

static void replaced_while_threads_log(struct rank *rank) {
    static struct listener listeners[33];
    pthread_t threads[LENGTH(listeners) - 1];
    int lines = 0;
    for (size_t i = 0; i < LENGTH(listeners); i++) {
        CHECK_OK(tutti_log_set_callback(note_line, &listeners[i]));
        if (i > 0)
            listeners[i - 1].is_retired = true;
        CHECK(i == LENGTH(threads) || pthread_create(&threads[i], NULL, log_one_line, NULL) == 0);
    }
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < LENGTH(listeners); i++)
        lines += listeners[i].lines;
    CHECK(lines == LENGTH(threads));
}

const struct test log_tests[] = {
    {"log to a callback", in_place_of_standard_error, 1, HOST_ONLY | NO_COMM | OWN_PROCESSES,
     .settings = "TUTTI_LOG=info"},
    {"log callback replaced while threads log", replaced_while_threads_log, 1,
     HOST_ONLY | NO_COMM | OWN_PROCESSES, .settings = "TUTTI_LOG=info"},
    {0},
};
