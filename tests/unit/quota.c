/* The CPU quota, read from made-up control groups. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../transports/shm/quota.h"
#include "unit/files.h"

enum { MOST_FILES = 4 };

struct system {
    double cores;
    const char *membership;
    struct {
        const char *path, *text;
    } files[MOST_FILES];
};

static const struct system systems[] = {
    {INFINITY, NULL, {{0}}},
    {INFINITY, "0::/job\n", {{"job/cpu.max", "max 100000\n"}}},
    {1.5, "0::/\n", {{"cpu.max", "150000 100000\n"}}},
    {2, NULL, {{"cpu.max", "200000 100000\n"}}},
    {3, "0::/a/b:c\n", {{"a/b:c/cpu.max", "300000 100000\n"}, {"other/cpu.max", "1 100000\n"}}},
    {2, "0::/a/b\n", {{"a/cpu.max", "100000 50000\n"}, {"a/b/cpu.max", "400000 100000\n"}}},
    {4,
     "nonsense\n5:cpuset:/other\n4:cpuacct,cpu:/job\n0::/\n",
     {{"cpu/job/cpu.cfs_quota_us", "400000\n"},
      {"cpu/job/cpu.cfs_period_us", "100000\n"},
      {"cpu/other/cpu.cfs_quota_us", "100000\n"},
      {"cpu/other/cpu.cfs_period_us", "100000\n"}}},
    {0.5,
     "4:cpu,cpuacct:/docker/only-on-the-host\n",
     {{"cpu/cpu.cfs_quota_us", "50000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {INFINITY,
     "4:cpu:/\n",
     {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
};

static void the_tightest_group_binds(void **state) {
    for (const struct system *system = systems; system < systems + COUNT_OF(systems); system++) {
        char root[] = "/tmp/tutti-quota-XXXXXX", membership[PATH_SIZE];
        assert_non_null(mkdtemp(root));
        snprintf(membership, sizeof membership, "%s/membership", root);
        if (system->membership)
            write_file(root, "membership", system->membership);
        for (int i = 0; i < MOST_FILES && system->files[i].path; i++)
            write_file(root, system->files[i].path, system->files[i].text);
        double cores = quota_cores(membership, root);
        remove_tree(root);
        if (cores != system->cores)
            fail_msg("system %td has %g cores, not %g", system - systems, cores, system->cores);
    }
}

int test_quota(void) {
    static const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_group_binds)};
    return cmocka_run_group_tests_name("quota", tests, NULL, NULL);
}
