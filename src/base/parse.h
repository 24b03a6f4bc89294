/* Values as people type them: in any letter case, with stray spaces or quotes. */
#ifndef BASE_PARSE_H
#define BASE_PARSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Part of a string. */
struct word {
    const char *start;
    size_t length;
};

/* Without the spaces and the pair of quotes around it. */
struct word word_trim(const char *text);

bool word_is(struct word word, const char *name);

/* Takes the next item of a list separated by commas or spaces. False at the end. */
bool word_next(const char **list, struct word *item);

bool parse_integer(struct word word, int64_t *value);

/* Finite and not negative. */
bool parse_real(struct word word, double *value);

/* "4096", "64M", "64 MiB", "1.5gb", "1e6". Every unit is a power of 1024. The result is below 2^62,
   which leaves room to add two. */
bool parse_size(struct word word, int64_t *bytes);

bool parse_switch(struct word word, int64_t *on);

#endif
