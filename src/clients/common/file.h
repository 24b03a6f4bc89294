/* Writing to a disk that may be full. These return an errno, or 0. */
#ifndef COMMON_FILE_H
#define COMMON_FILE_H

#include <stddef.h>

/* At the descriptor's position. After a failure, a part may have been written. */
int file_write(int descriptor, const char *text, size_t bytes);

/* At the end. After a failure, a regular file is as it was. */
int file_append(int descriptor, const char *text, size_t bytes);

#endif
