/* Writes JSON text, a value to a line. */
#include "json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "clients/common/fail.h"
#include "clients/common/file.h"

enum { MAX_DEPTH = 8 };

static struct file {
    int descriptor;
    bool is_regular;
    size_t closer_bytes; /* at its end, for the levels that are still open */
} file;

/* The text since the last checkpoint. */
static FILE *out;
static char *pending;
static size_t pending_bytes;

static char closers[MAX_DEPTH];
static int depth;
static bool needs_comma;
static int first_error;

void json_start(int descriptor, bool is_regular) {
    file = (struct file){descriptor, is_regular, 0};
    out = open_memstream(&pending, &pending_bytes);
    if (!out)
        fail("out of memory");
    depth = first_error = 0;
    needs_comma = false;
}

static void put_quoted(const char *string) {
    struct text text = text_over(NULL, 0);
    text_add_json(&text, string);
    text = text_over(allocate(text.length + 1, 1), text.length + 1);
    text_add_json(&text, string);
    fputs(text.data, out);
    free(text.data);
}

static void begin_value(const char *key) {
    if (depth > 0)
        fprintf(out, "%s\n%*s", needs_comma ? "," : "", 2 * depth, "");
    if (key)
        fprintf(out, "\"%s\": ", key);
    needs_comma = true;
}

static void open_level(const char *key, const char *brackets) {
    begin_value(key);
    fputc(brackets[0], out);
    closers[depth++] = brackets[1];
    needs_comma = false;
}

void json_open_object(const char *key) {
    open_level(key, "{}");
}

void json_open_list(const char *key) {
    open_level(key, "[]");
}

static void put_closer(int level) {
    fprintf(out, "\n%*s%c%s", 2 * level, "", closers[level], level ? "" : "\n");
}

void json_close(void) {
    put_closer(--depth);
    needs_comma = true;
}

void json_string(const char *key, const char *text) {
    begin_value(key);
    put_quoted(text);
}

void json_integer(const char *key, int64_t value) {
    begin_value(key);
    fprintf(out, "%" PRId64, value);
}

void json_real(const char *key, double value) {
    begin_value(key);
    if (isfinite(value))
        fprintf(out, "%.9g", value);
    else
        fputs("null", out);
}

/* The file first grows by spaces, so it is JSON wherever the disk fills up or the process ends. */
static int overwrite_closers(void) {
    const size_t growth = pending_bytes - file.closer_bytes;
    char *spaces = memset(allocate(growth + 1, 1), ' ', growth);
    const int error = file_append(file.descriptor, spaces, growth);
    free(spaces);
    if (error)
        return error;
    if (lseek(file.descriptor, -(off_t)pending_bytes, SEEK_END) < 0)
        return errno;
    return file_write(file.descriptor, pending, pending_bytes);
}

int json_checkpoint(void) {
    const off_t text_bytes = ftello(out);
    for (int level = depth - 1; file.is_regular && level >= 0; level--)
        put_closer(level);
    if (fflush(out))
        fail("out of memory");
    if (!first_error)
        first_error = file.is_regular ? overwrite_closers()
                                      : file_write(file.descriptor, pending, pending_bytes);
    file.closer_bytes = pending_bytes - (size_t)text_bytes;
    rewind(out);
    return first_error;
}

int json_finish(void) {
    json_checkpoint();
    fclose(out);
    free(pending);
    if (close(file.descriptor) && !first_error)
        first_error = errno;
    return first_error;
}
