/* Reads a profile, as `tutti tune` wrote it or as an editor left it. */
#include "base/profile.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/settings_table.h"

#define MAGIC "tutti-profile"
#define PREFIX "TUTTI_"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { FORMAT = 1, MOST_BYTES = 1 << 20, LINE_SIZE = 256 };

struct reader {
    int line;
    bool has_format, is_wanted;
    uint64_t rows_seen; /* of the table, in this section */
    struct profile_heading wanted;
    struct profile_section section, *found;
    bool is_in_multicast, allows_multicast;
    const unsigned char *wanted_gpu; /* or NULL */
};

static char *list_of(const struct settings *settings, const struct setting *setting) {
    return (char *)settings + setting->offset;
}

static int64_t *number_of(const struct settings *settings, const struct setting *setting) {
    return (int64_t *)list_of(settings, setting);
}

static bool take_word(const char **rest, const char *one, const char *other) {
    struct word word;
    const char *after = *rest;
    if (!word_next(&after, &word) || !(word_is(word, one) || word_is(word, other)))
        return false;
    *rest = after;
    return true;
}

static bool take_count(const char **rest, int *count) {
    struct word word;
    int64_t value;
    if (!word_next(rest, &word) || !parse_integer(word, &value) || value < 1 || value > INT_MAX)
        return false;
    *count = (int)value;
    return true;
}

static bool is_over(const char *rest) {
    struct word word;
    return !word_next(&rest, &word);
}

static tutti_status read_format(struct reader *reader, const char *line) {
    int format;
    if (!take_word(&line, MAGIC, "tutti_profile") || !take_count(&line, &format) || !is_over(line))
        return FAIL(TUTTI_ERR_ARGUMENT, "a profile starts with \"" MAGIC " %d\"", FORMAT);
    if (format != FORMAT)
        return FAIL(TUTTI_ERR_ARGUMENT, "this Tutti reads format %d, not %d; run `tutti tune`",
                    FORMAT, format);
    reader->has_format = true;
    return TUTTI_OK;
}

static bool parse_heading(const char *rest, struct profile_heading *heading) {
    *heading = (struct profile_heading){PROFILE_HOST, .nodes = 1};
    bool is_shared = take_word(&rest, "shared", "shared");
    if (take_word(&rest, "gpu", "gpus"))
        heading->memory = is_shared ? PROFILE_SHARED_GPU : PROFILE_GPU;
    else if (is_shared || !take_word(&rest, "host", "host"))
        return false;
    if (!take_count(&rest, &heading->ranks) || !take_word(&rest, "rank", "ranks"))
        return false;
    return is_over(rest) || (take_count(&rest, &heading->nodes) &&
                             take_word(&rest, "node", "nodes") && is_over(rest));
}

static tutti_status read_heading(struct reader *reader, char *line) {
    struct profile_heading heading;
    char *end = line + strlen(line) - 1;
    bool is_closed = *end == ']';
    *end = 0;
    reader->is_in_multicast = is_closed && word_is(word_trim(line + 1), "multicast");
    if (reader->is_in_multicast)
        return TUTTI_OK;
    if (!is_closed || !parse_heading(line + 1, &heading))
        return FAIL(TUTTI_ERR_ARGUMENT, "a heading looks like [host, 8 ranks], [shared gpu, 4 "
                                        "ranks], [gpu, 16 ranks, 2 nodes] or [multicast]");
    reader->is_wanted = heading.memory == reader->wanted.memory &&
                        heading.ranks == reader->wanted.ranks &&
                        heading.nodes == reader->wanted.nodes;
    reader->rows_seen = 0;
    reader->section = (struct profile_section){.line = reader->line};
    FOR_EACH_SETTING (setting)
        if (setting->tunable && setting_is_number(setting))
            *number_of(&reader->section.values, setting) = SETTING_AUTO;
    return TUTTI_OK;
}

/* A key is its variable's name, with or without the prefix. */
static const struct setting *find_tunable(struct word key) {
    FOR_EACH_SETTING (setting)
        if (setting->tunable &&
            (word_is(key, setting->variable) || word_is(key, setting->variable + strlen(PREFIX))))
            return setting;
    return NULL;
}

static tutti_status refuse_key(struct word key) {
    char known[LINE_SIZE];
    struct text names = text_over(known, sizeof known);
    FOR_EACH_SETTING (setting)
        if (setting->tunable)
            text_add(&names, "%s%s", names.length ? ", " : "", setting->variable + strlen(PREFIX));
    return FAIL(TUTTI_ERR_ARGUMENT, "\"%.*s\" is not one of %s", (int)min_size(key.length, 64),
                key.start, known);
}

/* As nvidia-smi prints it. */
static bool parse_uuid(struct word word, unsigned char uuid[PROFILE_UUID_BYTES]) {
    static const char shape[] = "gpu-########-####-####-####-############",
                      digits[] = "0123456789abcdef";
    if (word.length != strlen(shape))
        return false;
    for (size_t at = 0, count = 0; at < word.length; at++) {
        int letter = tolower((unsigned char)word.start[at]);
        if (shape[at] == '#' ? !isxdigit(letter) : letter != shape[at])
            return false;
        if (shape[at] == '#') {
            uuid[count / 2] =
                (unsigned char)(uuid[count / 2] << 4 | (strchr(digits, letter) - digits));
            count++;
        }
    }
    return true;
}

static tutti_status read_check(struct reader *reader, struct word gpu, struct word value) {
    unsigned char uuid[PROFILE_UUID_BYTES] = {0};
    int64_t on;
    if (!parse_uuid(gpu, uuid) || !parse_switch(value, &on))
        return FAIL(TUTTI_ERR_ARGUMENT, "a line of [multicast] has a GPU's UUID, as `tutti info` "
                                        "prints it, and then = on or = off");
    if (reader->wanted_gpu && memcmp(uuid, reader->wanted_gpu, sizeof uuid) == 0)
        reader->allows_multicast = on;
    return TUTTI_OK;
}

static tutti_status read_value(struct reader *reader, char *line) {
    char *value = strchr(line, '=');
    if (!value || word_trim(value + 1).length == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "\"%.64s\" is neither KEY = VALUE nor a [heading]", line);
    *value++ = 0;
    if (reader->is_in_multicast)
        return read_check(reader, word_trim(line), word_trim(value));
    const struct setting *setting = find_tunable(word_trim(line));
    if (!setting)
        return refuse_key(word_trim(line));
    if (reader->section.line == 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "a heading such as [host, 8 ranks] must come first");
    uint64_t row = UINT64_C(1) << (setting - setting_table);
    if (reader->rows_seen & row)
        return FAIL(TUTTI_ERR_ARGUMENT, "this section has set %s already",
                    setting->variable + strlen(PREFIX));
    reader->rows_seen |= row;
    if (setting->offset == offsetof(struct settings, transports))
        reader->section.transports_line = reader->line;
    return setting_read(setting, value, &reader->section.values);
}

/* Copies a line without its comment and outer spaces, and with one plain space for each run of the
   others. False if that is too long. */
static bool tidy(const char *text, char line[LINE_SIZE]) {
    size_t length = 0;
    for (bool owes_space = false; !strchr("#;\r\n", *text); text++) {
        bool is_no_break = strncmp(text, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0;
        if (is_no_break || *text == ' ' || *text == '\t') {
            owes_space = length > 0;
            text += is_no_break;
            continue;
        }
        if (length + 2 >= LINE_SIZE)
            return false;
        if (owes_space)
            line[length++] = ' ';
        line[length++] = *text;
        owes_space = false;
    }
    line[length] = 0;
    return true;
}

static tutti_status read_line(struct reader *reader, const char *text) {
    char line[LINE_SIZE];
    if (!tidy(text, line))
        return FAIL(TUTTI_ERR_ARGUMENT, "it is longer than %d characters", LINE_SIZE - 2);
    if (!line[0])
        return TUTTI_OK;
    if (!reader->has_format)
        return read_format(reader, line);
    tutti_status status = line[0] == '[' ? read_heading(reader, line) : read_value(reader, line);
    if (reader->is_wanted)
        *reader->found = reader->section;
    return status;
}

static tutti_status read_text(struct reader *reader, const char *text) {
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    for (reader->line = 1; *text; reader->line++) {
        tutti_status status = read_line(reader, text);
        if (status != TUTTI_OK)
            return FAIL(status, "line %d: %s", reader->line, tutti_last_error());
        text += strcspn(text, "\r\n");
        text += *text == '\r';
        text += *text == '\n';
    }
    return reader->has_format ? TUTTI_OK : FAIL(TUTTI_ERR_ARGUMENT, "it is empty");
}

tutti_status profile_find(const char *text, struct profile_heading heading,
                          struct profile_section *section) {
    *section = (struct profile_section){0};
    return read_text(&(struct reader){.wanted = heading, .found = section}, text);
}

bool profile_allows_multicast(const char *text, const unsigned char uuid[PROFILE_UUID_BYTES]) {
    struct reader reader = {.found = &(struct profile_section){0}, .wanted_gpu = uuid};
    return read_text(&reader, text) == TUTTI_OK && reader.allows_multicast;
}

static tutti_status read_file(const char *path, char **text) {
    tutti_status status = TUTTI_OK;
    char *bytes = malloc(MOST_BYTES + 1);
    FILE *file = bytes ? fopen(path, "re") : NULL;
    size_t length = file ? fread(bytes, 1, MOST_BYTES + 1, file) : 0;
    if (!file || ferror(file))
        status = FAIL(bytes ? TUTTI_ERR_ARGUMENT : TUTTI_ERR_NO_MEMORY, "cannot read it: %m");
    else if (length > MOST_BYTES || memchr(bytes, 0, length))
        status = FAIL(TUTTI_ERR_ARGUMENT, "a profile is UTF-8 text of at most 1 MiB");
    else if (!(*text = strndup(bytes, length)))
        status = error_from_errno("keep it");
    if (file)
        fclose(file);
    free(bytes);
    return status;
}

tutti_status profile_load(char **text) {
    tutti_status status;
    char path[PATH_MAX];
    struct profile_section unused;
    const char *typed = getenv("TUTTI_PROFILE");
    struct word name = word_trim(typed ? typed : "");
    *text = NULL;
    if (name.length == 0)
        return TUTTI_OK;
    snprintf(path, sizeof path, "%.*s", (int)name.length, name.start);
    TRY(read_file(path, text));
    TRY(profile_find(*text, (struct profile_heading){0}, &unused));
    return TUTTI_OK;
done:
    free(*text);
    *text = NULL;
    return FAIL(status, "TUTTI_PROFILE (%.200s): %s", path, tutti_last_error());
}

void profile_apply(const struct profile_section *section, struct settings *settings) {
    FOR_EACH_SETTING (setting) {
        if (!setting->tunable || section->line == 0)
            continue;
        if (setting->kind == LIST && !*list_of(settings, setting))
            memcpy(list_of(settings, setting), list_of(&section->values, setting),
                   SETTING_TEXT_SIZE);
        else if (setting->kind != LIST && *number_of(settings, setting) == SETTING_AUTO)
            *number_of(settings, setting) = *number_of(&section->values, setting);
    }
}

void profile_describe_heading(struct profile_heading heading, struct text *text) {
    static const char *const memories[] = {"host", "gpu", "shared gpu"};
    text_add(text, "[%s, %d rank%s", memories[heading.memory], heading.ranks,
             heading.ranks == 1 ? "" : "s");
    if (heading.nodes > 1)
        text_add(text, ", %d nodes", heading.nodes);
    text_add(text, "]");
}
