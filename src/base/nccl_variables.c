/* Reads NCCL_P2P_DISABLE, NCCL_P2P_LEVEL and NCCL_NVLS_ENABLE. */
#include "base/nccl_variables.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/parse.h"

enum { LINE_SIZE = 256 };

/* The first six are in the order of the enum. NCCL's others count as the next nearer of those. */
static const struct {
    const char *name;
    enum distance distance;
} levels[] = {{"LOC", DISTANCE_LOC}, {"NVL", DISTANCE_NVL}, {"PIX", DISTANCE_PIX},
              {"PXB", DISTANCE_PXB}, {"PHB", DISTANCE_PHB}, {"SYS", DISTANCE_SYS},
              {"NVB", DISTANCE_NVL}, {"C2C", DISTANCE_NVL}, {"P2C", DISTANCE_PXB},
              {"PXN", DISTANCE_PXB}};

const char *distance_name(enum distance distance) {
    return levels[distance].name;
}

/* The value lies in `line`. NULL if the file has none. */
static const char *find_in_file(const char *path, const char *name, char line[LINE_SIZE]) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    const size_t length = strlen(name);
    const char *value = NULL;
    while (!value && fgets(line, LINE_SIZE, file))
        if (strncmp(line, name, length) == 0 && line[length] == '=')
            value = line + length + 1;
    fclose(file);
    return value;
}

/* Empty if it is not set. */
static struct word value_of(const char *name, char line[LINE_SIZE]) {
    const char *value = getenv(name), *named = secure_getenv("NCCL_CONF_FILE"),
               *home = secure_getenv("HOME");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.nccl.conf", home ? home : "");
    if (!value)
        value = find_in_file(named && *named ? named : path, name, line);
    if (!value)
        value = find_in_file("/etc/nccl.conf", name, line);
    return word_trim(value ? value : "");
}

/* NCCL ignores whatever follows the digits. -1 without any. */
static long number_of(struct word word) {
    char *end;
    long number = strtol(word.start, &end, 0);
    return end == word.start ? -1 : number;
}

bool nccl_p2p_is_disabled(void) {
    char line[LINE_SIZE];
    return number_of(value_of("NCCL_P2P_DISABLE", line)) == 1;
}

bool nccl_p2p_level(enum distance *level) {
    /* The numbers are older than NVL. */
    static const enum distance numbered[] = {DISTANCE_LOC, DISTANCE_PIX, DISTANCE_PXB, DISTANCE_PHB,
                                             DISTANCE_SYS};
    char line[LINE_SIZE];
    const struct word value = value_of("NCCL_P2P_LEVEL", line);
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (word_is(value, levels[i].name)) {
            *level = levels[i].distance;
            return true;
        }
    const long number = number_of(value);
    if (number >= 0)
        *level = numbered[min_size((size_t)number, COUNT_OF(numbered) - 1)];
    return number >= 0;
}

bool nccl_nvls_is_disabled(void) {
    char line[LINE_SIZE];
    return number_of(value_of("NCCL_NVLS_ENABLE", line)) == 0;
}
