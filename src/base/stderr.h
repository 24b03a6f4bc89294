/* Writing to standard error, which may be a pipe that is full or has no reader. */
#ifndef BASE_STDERR_H
#define BASE_STDERR_H

/* Returns once the line is written, or soon if it cannot be; it then follows when there is room.
   It raises no SIGPIPE. */
void stderr_write(const char *line);

#endif
