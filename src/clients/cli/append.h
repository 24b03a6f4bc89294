/* Adding to a file that a full disk must not damage. */
#ifndef CLI_APPEND_H
#define CLI_APPEND_H

#include <stdio.h>

/* As fopen with "a", but each fflush adds all of its text or none, if that is under 64 KiB. After
   a failure nothing more is added, and fclose fails with its errno. One may be open at a time. */
FILE *append_open(const char *path);

#endif
