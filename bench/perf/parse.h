/* Reads the values of flags. All ignore letter case and spaces around the value, and return false
   for text that is anything else. */
#ifndef PERF_PARSE_H
#define PERF_PARSE_H

#include <stdbool.h>
#include <stddef.h>

bool parse_is(const char *text, const char *word);

bool parse_integer(const char *text, int least, int greatest, int *value);

/* Separated by commas; returns how many there were, or 0. */
int parse_integers(const char *text, int least, int greatest, int *values, int capacity);

/* Finite and not negative. */
bool parse_real(const char *text, double *value);

/* Bytes: 4096, 64M, 64MiB, 1.5 gb. Every unit is a power of 1024. */
bool parse_size(const char *text, size_t *bytes);

#endif
