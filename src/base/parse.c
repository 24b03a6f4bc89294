/* Values as people type them. Nothing here depends on the caller's locale. */
#include "base/parse.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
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

bool parse_integer(struct word word, int64_t *value) {
    *value = 0;
    for (size_t i = 0; i < word.length; i++)
        if (!is_digit(word.start[i]) || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, word.start[i] - '0', value))
            return false;
    return word.length > 0;
}

/* Removes a finite number without a minus sign from the start of `word`. */
static bool take_real(struct word *word, double *value) {
    char copy[64] = {0}, *end;
    memcpy(copy, word->start, min_size(word->length, sizeof copy - 1));
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    *value = strtod_l(copy, &end, plain);
    freelocale(plain);
    *word = skip(*word, (size_t)(end - copy));
    return end > copy && isfinite(*value) && !signbit(*value);
}

bool parse_real(struct word word, double *value) {
    return take_real(&word, value) && word.length == 0;
}

static bool parse_unit(struct word word, int64_t *bytes) {
    static const char *const spellings[][3] = {{"", "B", "bytes"},
                                               {"K", "KB", "KiB"},
                                               {"M", "MB", "MiB"},
                                               {"G", "GB", "GiB"},
                                               {"T", "TB", "TiB"}};
    for (size_t unit = 0; unit < COUNT_OF(spellings); unit++)
        for (size_t i = 0; i < COUNT_OF(spellings[0]); i++)
            if (word_is(word, spellings[unit][i])) {
                *bytes = INT64_C(1) << (10 * unit);
                return true;
            }
    return false;
}

/* "4.096" may mean four thousand, so a point needs an exponent or a unit above bytes. */
static bool is_ambiguous(struct word number, int64_t unit) {
    return unit == 1 && memchr(number.start, '.', number.length) &&
           !memchr(number.start, 'e', number.length) && !memchr(number.start, 'E', number.length);
}

bool parse_size(struct word word, int64_t *bytes) {
    struct word rest = word;
    double value;
    int64_t unit;
    if (!take_real(&rest, &value) || !parse_unit(without_spaces(rest), &unit) ||
        is_ambiguous((struct word){word.start, word.length - rest.length}, unit) ||
        value * (double)unit >= 0x1p62)
        return false;
    *bytes = (int64_t)(value * (double)unit);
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
