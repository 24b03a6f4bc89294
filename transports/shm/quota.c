/* The CPU time that a process's control groups allow it. */
#include "quota.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_SIZE = PATH_MAX + 64 };

/* They stay 0 where the file is missing, or says "max". */
static void read_numbers(const char *group, const char *name, long *first, long *second) {
    char path[2 * LINE_SIZE], line[64], *rest;
    snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fgets(line, sizeof line, file)) {
        *first = strtol(line, &rest, 10);
        *second = strtol(rest, NULL, 10);
    }
    fclose(file);
}

static double quota_of(const char *group) {
    long quota = 0, period = 0, unused;
    read_numbers(group, "cpu.max", &quota, &period);
    read_numbers(group, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers(group, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

/* Every ancestor binds too. In a container the path may name folders that only the host has, and
   then the mount's root is the group. */
static double min_quota_along(const char *mount, const char *version, const char *path) {
    char group[LINE_SIZE + PATH_MAX / 2];
    double least = INFINITY;
    size_t root = strlen(mount) + strlen(version);
    snprintf(group, sizeof group, "%s%s%s", mount, version, path);
    for (char *end = group + strlen(group); end && end >= group + root; end = strrchr(group, '/')) {
        *end = '\0';
        double quota = quota_of(group);
        least = quota < least ? quota : least;
    }
    return least;
}

static bool names_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

double quota_cores(const char *membership, const char *mount) {
    char line[LINE_SIZE];
    double least = quota_of(mount);
    FILE *file = fopen(membership, "re");
    if (!file)
        return least;
    /* "number:controllers:path". Version 2 has one line, with no controllers. */
    while (fgets(line, sizeof line, file)) {
        char *path = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        bool is_unified = *controllers == '\0';
        if (is_unified || names_cpu(controllers)) {
            double quota = min_quota_along(mount, is_unified ? "" : "/cpu", path);
            least = quota < least ? quota : least;
        }
    }
    fclose(file);
    return least;
}
