/* A JSON writer for one document. `key` is NULL in a list and at the top. */
#ifndef PERF_JSON_H
#define PERF_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* It takes over the descriptor of an empty file, or else of a pipe or a device. */
void json_start(int descriptor, bool is_regular);

void json_open_object(const char *key);
void json_open_list(const char *key);
void json_close(void);

/* Any bytes will do: each that is not part of valid UTF-8 becomes U+FFFD. */
void json_string(const char *key, const char *text);
void json_integer(const char *key, int64_t value);
void json_real(const char *key, double value); /* null, unless it is finite */

/* These two return the errno of the first write that failed, or 0. */

/* Makes a regular file a whole document as it stands. Writing may go on. After a failure the file
   stays the last such document. */
int json_checkpoint(void);
int json_finish(void);

#endif
