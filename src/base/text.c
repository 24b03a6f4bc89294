/* Appending to a string of fixed capacity. */
#include "base/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

#include "base/numbers.h"

struct text text_over(char *data, size_t capacity) {
    if (capacity > 0)
        data[0] = '\0';
    return (struct text){data, capacity, 0};
}

void text_add(struct text *text, const char *format, ...) {
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(room ? text->data + text->length : NULL, room, format, arguments);
    va_end(arguments);
    if (added > 0)
        text->length += (size_t)added;
}

struct phrase phrase_of(const char *format, ...) {
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

void text_add_bytes(struct text *text, size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    for (; bytes > 0 && bytes % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= KIB;
    text_add(text, "%zu %s", bytes, units[unit]);
}

/* Of the character that starts here, or 0 if it is malformed, overlong or a surrogate. */
static int utf8_length(const unsigned char *at) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = __builtin_clz(~((uint32_t)at[0] << 24));
    if (length < 2 || length > 4)
        return length == 0;
    uint32_t code = at[0] & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code < least[length] || code > 0x10ffff || code >> 11 == 0xd800 >> 11 ? 0 : length;
}

void text_add_json(struct text *text, const char *string) {
    text_add(text, "\"");
    for (int length; *string; string += length ? length : 1) {
        unsigned char first = (unsigned char)*string;
        length = utf8_length((const unsigned char *)string);
        if (length == 0 || first < ' ' || first == '"' || first == '\\')
            text_add(text, "\\u%04x", length ? first : 0xfffd);
        else
            text_add(text, "%.*s", length, string);
    }
    text_add(text, "\"");
}
