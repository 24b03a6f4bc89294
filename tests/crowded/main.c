/* Runs the tests of crowded nodes, with no more descriptors than most systems give a process. */
#include <sys/resource.h>

#include "crowded/suite.h"

int main(int argc, char **argv) {
    static const struct test *const tables[] = {call_tests, failure_tests, limit_tests, NULL};
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max < 1024 ? files.rlim_max : 1024;
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    return tests_main("crowded", tables, argc, argv);
}
