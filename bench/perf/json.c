/* Writes JSON text, a value to a line. */
#include "json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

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

/* The length of the UTF-8 character at `text`, or 0 if there is none. */
static int character_length(const unsigned char *text) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    int length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7f >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

static void put_quoted(const char *text) {
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = character_length(at);
        if (length == 0)
            fputs("\\ufffd", out);
        else if (*at < ' ')
            fprintf(out, "\\u%04x", *at);
        else if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else
            fwrite(at, 1, length, out);
        at += length ? length : 1;
    }
    fputc('"', out);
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
