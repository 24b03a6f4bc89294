/* Values as people type them. Nothing here depends on the caller's locale. */
#include "base/parse.h"

#include <string.h>

#include "base/numbers.h"

#define SPACES " \t\r\n"

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static struct word skip(struct word word, size_t letters) {
    return (struct word){word.start + letters, word.length - letters};
}

static struct word without_spaces(struct word word) {
    while (word.length > 0 && strchr(SPACES, word.start[0]))
        word = skip(word, 1);
    while (word.length > 0 && strchr(SPACES, word.start[word.length - 1]))
        word.length--;
    return word;
}

struct word word_trim(const char *text) {
    struct word word = without_spaces((struct word){text, strlen(text)});
    if (word.length >= 2 && strchr("\"'", word.start[0]) &&
        word.start[word.length - 1] == word.start[0])
        return without_spaces((struct word){word.start + 1, word.length - 2});
    return word;
}

bool word_is(struct word word, const char *name) {
    if (word.length != strlen(name))
        return false;
    for (size_t i = 0; i < word.length; i++)
        if (lower(word.start[i]) != lower(name[i]))
            return false;
    return true;
}

bool word_next(const char **list, struct word *item) {
    item->start = *list + strspn(*list, "," SPACES);
    item->length = strcspn(item->start, "," SPACES);
    *list = item->start + item->length;
    return item->length > 0;
}

/* Appends the leading digits of `word` to *value. Gives how many there were, or 0 on overflow. */
static size_t take_digits(struct word *word, int64_t *value) {
    size_t digits = 0;
    for (; digits < word->length && is_digit(word->start[digits]); digits++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, word->start[digits] - '0', value))
            return 0;
    *word = skip(*word, digits);
    return digits;
}

bool parse_integer(struct word word, int64_t *value) {
    *value = 0;
    return take_digits(&word, value) > 0 && word.length == 0;
}

static bool parse_unit(struct word word, int64_t *bytes) {
    static const char *const spellings[][3] = {
        {"", "B", "bytes"}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}};
    for (size_t unit = 0; unit < COUNT_OF(spellings); unit++)
        for (size_t i = 0; i < COUNT_OF(spellings[0]); i++)
            if (word_is(word, spellings[unit][i])) {
                *bytes = INT64_C(1) << (10 * unit);
                return true;
            }
    return false;
}

bool parse_size(struct word word, int64_t *bytes) {
    int64_t unit;
    size_t decimals = 0;
    *bytes = 0;
    if (take_digits(&word, bytes) == 0)
        return false;
    if (word.length > 0 && word.start[0] == '.') {
        word = skip(word, 1);
        if ((decimals = take_digits(&word, bytes)) == 0)
            return false;
    }
    /* "4.096" may mean four thousand, so a fraction needs a unit above bytes. */
    if (!parse_unit(without_spaces(word), &unit) || (decimals > 0 && unit == 1) ||
        __builtin_mul_overflow(*bytes, unit, bytes))
        return false;
    while (decimals-- > 0)
        *bytes /= 10;
    return true;
}

bool parse_switch(struct word word, int64_t *on) {
    static const char *const pairs[][2] = {
        {"0", "1"}, {"off", "on"}, {"false", "true"}, {"no", "yes"}, {"n", "y"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        for (*on = 0; *on < 2; ++*on)
            if (word_is(word, pairs[i][*on]))
                return true;
    return false;
}
