/* Messages, and the end of a process that broke a rule. */
#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cusim.h"

/* One write per line, so that the lines of several ranks do not mix. */
static void print_line(const char *format, va_list arguments) {
    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    dprintf(STDERR_FILENO, "cusim: process %d: %s\n", (int)getpid(), text);
}

void report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void fatal(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    if (ftrylockfile(stdout) == 0)
        fflush(stdout);
    _exit(CUSIM_EXIT_STATUS);
}

static void *required(void *memory) {
    if (!memory)
        fatal("out of host memory");
    return memory;
}

void *allocate(size_t size) {
    return required(calloc(1, size ? size : 1));
}

void *reallocate(void *memory, size_t size) {
    return required(realloc(memory, size));
}
