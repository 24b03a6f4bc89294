/* Looks for what the library has left behind. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "chaos/chaos.h"

static int count_lines_with(const char *path, const char *words) {
    char line[512];
    int count = 0;
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        count += strstr(line, words) != NULL;
    if (file)
        fclose(file);
    return count;
}

static int count_matches(const char *pattern, bool (*counts)(const char *path)) {
    glob_t found = {0};
    int count = 0;
    if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            count += counts(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

/* The real driver has sockets of its own. */
static bool is_our_descriptor(const char *path) {
    char target[128] = "";
    return readlink(path, target, sizeof target - 1) > 0 &&
           (strstr(target, "memfd:tutti ") ||
            (options.platform != PLATFORM_CUDA && strstr(target, "socket:")));
}

static bool is_our_thread(const char *path) {
    return count_lines_with(path, "tutti-") > 0;
}

int leftovers_in_process(void) {
    return count_matches("/proc/self/fd/*", is_our_descriptor) +
           count_matches("/proc/self/task/*/comm", is_our_thread) +
           count_lines_with("/proc/self/maps", "memfd:tutti ");
}

static bool is_any(const char *path) {
    return true;
}

/* The example plug-in and the double of NCCL meet through files, which a kill can leave. */
static bool is_from_the_library(const char *path) {
    return !strstr(path, "/tutti-socket-") && !strstr(path, "nccl");
}

int leftovers_in_folders(void) {
    return count_matches("/dev/shm/*tutti*", is_any) + count_matches("*", is_from_the_library);
}
