/* Writes JSON text, a value to a line. */
#include "json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "clients/common/fail.h"

enum { MAX_DEPTH = 8 };

static FILE *out;
static char closers[MAX_DEPTH];
static int depth;
static bool needs_comma;
static int first_error;

void json_start(FILE *file) {
    out = file;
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

static void flush(void) {
    bool failed = fflush(out);
    if (!first_error && (failed || ferror(out)))
        first_error = failed ? errno : EIO;
}

/* Whatever follows is at least as long as these closers, and so overwrites them. */
int json_checkpoint(void) {
    off_t resume = ftello(out);
    for (int level = depth - 1; resume >= 0 && level >= 0; level--)
        put_closer(level);
    flush();
    if (resume >= 0 && fseeko(out, resume, SEEK_SET) && !first_error)
        first_error = errno;
    return first_error;
}

int json_finish(void) {
    flush();
    if (fclose(out) && !first_error)
        first_error = errno;
    return first_error;
}
