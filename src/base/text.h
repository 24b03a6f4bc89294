/* Appending to a string of fixed capacity. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stddef.h>

struct text {
    char *data;
    size_t capacity;
    size_t length; /* of everything appended, even what did not fit */
};

struct text text_over(char *data, size_t capacity);

__attribute__((format(printf, 2, 3))) void text_add(struct text *text, const char *format, ...);

/* A part of a sentence, as a value. */
struct phrase {
    char text[224];
};

__attribute__((format(printf, 1, 2))) struct phrase phrase_of(const char *format, ...);

/* "512 B", "64 KiB": the largest unit that divides `bytes`. */
void text_add_bytes(struct text *text, size_t bytes);

/* As a JSON string, with its quotes. Each byte that is not part of valid UTF-8 becomes U+FFFD. */
void text_add_json(struct text *text, const char *string);

#endif
