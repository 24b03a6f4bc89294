/* Appending to a string of fixed capacity. */
#include "base/text.h"

#include <stdarg.h>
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

void text_add_bytes(struct text *text, size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    for (; bytes > 0 && bytes % KIB == 0 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= KIB;
    text_add(text, "%zu %s", bytes, units[unit]);
}
