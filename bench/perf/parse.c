/* Words, numbers and sizes. */
#include "parse.h"

#include <ctype.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_spaces(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bool parse_is(const char *text, const char *word) {
    text = skip_spaces(text);
    return strncasecmp(text, word, strlen(word)) == 0 && !*skip_spaces(text + strlen(word));
}

int parse_integers(const char *text, int least, int greatest, int *values, int capacity) {
    for (int count = 0; count < capacity;) {
        char *end;
        long long value = strtoll(text, &end, 10);
        if (end == text || value < least || value > greatest)
            return 0;
        values[count++] = (int)value;
        text = skip_spaces(end);
        if (!*text)
            return count;
        if (*text++ != ',')
            return 0;
    }
    return 0;
}

bool parse_integer(const char *text, int least, int greatest, int *value) {
    return parse_integers(text, least, greatest, value, 1) == 1;
}

/* Returns what follows the number, or NULL. */
static const char *read_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && isfinite(*value) && *value >= 0 ? skip_spaces(end) : NULL;
}

bool parse_real(const char *text, double *value) {
    const char *rest = read_real(text, value);
    return rest && !*rest;
}

bool parse_size(const char *text, size_t *bytes) {
    static const char prefixes[] = "kmgt";
    double value;
    const char *unit = read_real(text, &value);
    if (!unit)
        return false;
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        value = ldexp(value, 10 * (int)(prefix - prefixes + 1));
        unit++;
    }
    bool known_unit = parse_is(unit, "") || parse_is(unit, "b") || (prefix && parse_is(unit, "ib"));
    /* The bound leaves room to add two sizes. */
    if (!known_unit || value > (double)(SIZE_MAX / 4))
        return false;
    *bytes = (size_t)value;
    return true;
}
