/* Made-up trees of files. */
#ifndef UNIT_FILES_H
#define UNIT_FILES_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "unit/suite.h"

enum { PATH_SIZE = 256 };

static inline void write_file(const char *root, const char *name, const char *text) {
    char path[2 * PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "we");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind,
                               struct FTW *place) {
    return remove(path);
}

static inline void remove_tree(const char *root) {
    assert_int_equal(nftw(root, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

#endif
