/* Reads the values of flags, as the library reads its settings. All ignore letter case and spaces
   around the value, and return false for text that is anything else. */
#ifndef COMMON_ARGUMENT_H
#define COMMON_ARGUMENT_H

#include "base/parse.h"

static inline bool argument_is(const char *text, const char *name) {
    return word_is(word_trim(text), name);
}

static inline bool argument_integer(const char *text, int min, int max, int *value) {
    struct word word = word_trim(text);
    const bool is_negative = *word.start == '-', has_sign = is_negative || *word.start == '+';
    int64_t found;
    if (!parse_integer((struct word){word.start + has_sign, word.length - has_sign}, &found))
        return false;
    found = is_negative ? -found : found;
    if (found < min || found > max)
        return false;
    *value = (int)found;
    return true;
}

static inline bool argument_real(const char *text, double *value) {
    return parse_real(word_trim(text), value);
}

static inline bool argument_size(const char *text, size_t *bytes) {
    int64_t found;
    if (!parse_size(word_trim(text), &found))
        return false;
    *bytes = (size_t)found;
    return true;
}

#endif
