/* What a trace holds. `files` checks that it is JSON, whatever happens to the writers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "observe/suite.h"

enum { MOST_LINES = 256, LINE_SIZE = 8192 };

static char path[64], lines[MOST_LINES][LINE_SIZE];
static int line_count;

static void join_with(struct rank *rank, const char *name, tutti_status expected) {
    tutti_config config = rank_config();
    config.name = name;
    CHECK_STATUS(rank_try_join(rank, &config), expected);
    unsetenv("TUTTI_TRACE");
}

void trace_start(struct rank *rank, const char *name) {
    char paths[TUTTI_MAX_NODE_RANKS][sizeof path];
    snprintf(path, sizeof path, "/tmp/tutti-trace-XXXXXX");
    CHECK(rank->index > 0 || close(mkstemp(path)) == 0);
    rank_allgather(rank, path, paths, sizeof path);
    memcpy(path, paths[0], sizeof path);
    CHECK(setenv("TUTTI_TRACE", path, 1) == 0);
    join_with(rank, name, TUTTI_OK);
}

void trace_finish(struct rank *rank) {
    rank_leave(rank);
    rank_barrier(rank);
    FILE *file = fopen(path, "re");
    CHECK(file);
    for (line_count = 0; fgets(lines[line_count], LINE_SIZE, file);)
        CHECK(++line_count < MOST_LINES);
    fclose(file);
    rank_barrier(rank);
    CHECK(rank->index > 0 || unlink(path) == 0);
}

static double field_of(int line, const char *key) {
    const char *at = strstr(lines[line], key);
    CHECK_THAT(at, "no %s in %s", key, lines[line]);
    return strtod(at + strlen(key), NULL);
}

/* With `row` below 0, on any. Gives line_count if there is none. */
static int find_line(int from, double row, const char *words, const char *more_words) {
    while (from < line_count && !(strstr(lines[from], words) && strstr(lines[from], more_words) &&
                                  (row < 0 || field_of(from, "\"tid\":") == row)))
        from++;
    return from;
}

struct span trace_find(const char *row, const char *words) {
    char title[64];
    snprintf(title, sizeof title, "{\"name\":\"%s", row);
    int named = find_line(0, -1, "thread_name", title);
    CHECK_THAT(named < line_count, "the trace has no row \"%s\"", row);
    double thread = field_of(named, "\"tid\":");
    int begin = find_line(0, thread, "\"ts\":", words);
    int end = find_line(begin, thread, "\"ph\":\"E\"", "");
    CHECK_THAT(end < line_count, "row \"%s\" has no whole slice with %s", row, words);
    return (struct span){field_of(begin, "\"ts\":"), field_of(end, "\"ts\":")};
}

static void a_straggler(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    int values[3] = {0};
    trace_start(rank, "\"a\\b\"\n\xc3\xa9\xff\xed\xa0\x80");
    CHECK_OK(tutti_barrier(rank->comm, NULL));
    if (rank->index == 1)
        await_status(pid, "for rank 1 in call 2");
    CHECK_OK(tutti_allreduce(rank->comm, values, values, 3, TUTTI_I32, TUTTI_SUM, NULL));
    trace_finish(rank);
    const char *words = "{\"bytes\":12,\"call\":\"allreduce(3 x i32, sum)\",\"number\":2}";
    const struct span early = trace_find("rank 0 (", words), late = trace_find("rank 1 (", words);
    CHECK(early.begin < late.begin && late.begin < early.end && late.begin < late.end);
    CHECK(find_line(0, -1, "process_name",
                    "\"\\u0022a\\u005cb\\u0022\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\\ufffd: ") <
          line_count);
}

/* Rank 0's two receives are under way at once, since the peers send only after seeing that. */
static void streams_and_groups(struct rank *rank) {
    const int pid = pid_of(rank, 0);
    tutti_device *host;
    tutti_stream streams[2];
    int values[2] = {0};
    trace_start(rank, NULL);
    CHECK_OK(tutti_device_open(TUTTI_HOST, &host));
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tutti_stream_create(host, &streams[i]));
        if (rank->index == 0)
            CHECK_OK(tutti_recv(rank->comm, &values[i], 1, TUTTI_I32, 1 + i, streams[i]));
    }
    if (rank->index == 1)
        await_status(pid, "for ranks 1-2 in ");
    rank_barrier(rank);
    if (rank->index > 0)
        CHECK_OK(tutti_send(rank->comm, values, 1, TUTTI_I32, 0, NULL));
    CHECK_OK(tutti_comm_wait(rank->comm));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, NULL));
    CHECK_OK(tutti_broadcast(rank->comm, values, values, 2, TUTTI_I32, 1, NULL));
    CHECK_OK(tutti_group_end());
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_stream_destroy(host, streams[i]));
    tutti_device_close(host);
    trace_finish(rank);
    const struct span send = trace_find("rank 1 (", "send(1 x i32, peer 0)");
    CHECK(trace_find("rank 0 (", "recv(").begin < send.begin);
    CHECK(trace_find("rank 0, row 2 (", "recv(").begin < send.begin);
    CHECK(trace_find("rank 2 (", "\"group\",\"args\":{\"bytes\":8,\"calls\":2").begin ==
          trace_find("rank 2 (", "broadcast(2 x i32, root 1)\",\"number\":2").begin);
}

static void one_rank_cannot_write(struct rank *rank) {
    CHECK(rank->index == 0 || setenv("TUTTI_TRACE", "/dev/null/trace.json", 1) == 0);
    join_with(rank, NULL, TUTTI_ERR_ARGUMENT);
    CHECK_ERROR_SAYS("rank 1: TUTTI_TRACE names \"/dev/null/trace.json\", which cannot be written");
}

const struct test trace_tests[] = {
    {"trace of a straggler", a_straggler, 2, .flags = HOST_ONLY | NO_COMM},
    {"trace of host streams and groups", streams_and_groups, 3, .flags = HOST_ONLY | NO_COMM},
    {"trace that one rank cannot write", one_rank_cannot_write, 2, .flags = HOST_ONLY | NO_COMM},
    {0},
};
