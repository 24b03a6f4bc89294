/* Reads, compares and describes the settings of settings_table.c. */
#include "base/settings.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tutti/version.h>

#include "base/error.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/settings_table.h"

#define PREFIX "TUTTI_"

/* About 70 years: a deadline in nanoseconds still fits. A longer timeout means the same. */
#define LONGEST_TIMEOUT_MS (INT64_C(1) << 41)

static void *field_of(const struct settings *settings, const struct setting *setting) {
    return (char *)settings + setting->offset;
}

static bool parse_choice(struct word word, const char *choices, int64_t *index) {
    struct word choice;
    for (*index = 0; word_next(&choices, &choice); ++*index)
        if (choice.length == word.length && strncasecmp(choice.start, word.start, word.length) == 0)
            return true;
    return false;
}

static bool parse_number(const struct setting *setting, struct word word, int64_t *value) {
    if (setting->initial == SETTING_AUTO && word_is(word, "auto")) {
        *value = SETTING_AUTO;
        return true;
    }
    if (setting->kind == SWITCH)
        return parse_switch(word, value);
    if (setting->kind == CHOICE)
        return parse_choice(word, setting->choices, value);
    return (setting->kind == SIZE ? parse_size : parse_integer)(word, value) &&
           *value >= setting->least && *value <= setting->most;
}

static tutti_status refuse_number(const struct setting *setting, struct word word) {
    char wanted[128];
    struct text text = text_over(wanted, sizeof wanted);
    if (setting->initial == SETTING_AUTO)
        text_add(&text, "auto, or ");
    if (setting->kind == SWITCH) {
        text_add(&text, "on or off");
    } else if (setting->kind == CHOICE) {
        text_add(&text, "one of %s", setting->choices);
    } else if (setting->kind == SIZE) {
        text_add(&text, "a size such as 64K, from ");
        text_add_bytes(&text, (size_t)setting->least);
        text_add(&text, " to ");
        text_add_bytes(&text, (size_t)setting->most);
    } else {
        text_add(&text, "a whole number from %" PRId64 " to %" PRId64, setting->least,
                 setting->most);
    }
    return FAIL(TUTTI_ERR_ARGUMENT, "%s is \"%.*s\"; it takes %s", setting->variable,
                (int)min_size(word.length, 64), word.start, wanted);
}

/* Stores the list in one spelling, so that ranks which typed it differently still agree. */
static tutti_status store_list(const char *source, struct word word, char *list) {
    char typed[SETTING_TEXT_SIZE];
    if (word.length >= sizeof typed)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s is longer than %zu characters", source,
                    sizeof typed - 1);
    snprintf(typed, sizeof typed, "%.*s", (int)word.length, word.start);
    struct text text = text_over(list, SETTING_TEXT_SIZE);
    struct word item;
    for (const char *rest = typed; word_next(&rest, &item);)
        text_add(&text, "%s%.*s", text.length ? "," : "", (int)item.length, item.start);
    return TUTTI_OK;
}

tutti_status setting_read(const struct setting *setting, const char *typed,
                          struct settings *settings) {
    struct word word = word_trim(typed ? typed : "");
    if (word.length == 0 || setting->kind == READ_WHERE_USED)
        return TUTTI_OK;
    if (setting->kind == LIST)
        return store_list(setting->variable, word, field_of(settings, setting));
    int64_t value;
    if (!parse_number(setting, word, &value))
        return refuse_number(setting, word);
    *(int64_t *)field_of(settings, setting) = value;
    return TUTTI_OK;
}

ASSERT_NOT_GROWN(tutti_config, nccl); /* NOLINT(bugprone-sizeof-expression) */
ASSERT_NOT_GROWN(tutti_nccl_config, fuse_groups);

static bool has_unknown_field(const void *config, size_t size, size_t known) {
    bool found = false;
    for (size_t at = known; at < size; at++)
        found |= ((const char *)config)[at] != 0;
    return found;
}

static tutti_status refuse_unknown_field(void) {
    return FAIL(TUTTI_ERR_UNSUPPORTED, "the config sets a field that Tutti %s does not have",
                tutti_version());
}

static tutti_status read_nccl_config(const tutti_nccl_config *nccl, struct settings *settings) {
    if (nccl->size < sizeof *nccl || nccl->size > 4 * KIB)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "config.nccl->size is %zu; start from TUTTI_NCCL_CONFIG_INIT", nccl->size);
    if (has_unknown_field(nccl, nccl->size, sizeof *nccl))
        return refuse_unknown_field();
    settings->nccl = *nccl;
    settings->nccl.size = sizeof *nccl;
    settings->nccl.net_name = NULL;
    settings->fuse_groups |= nccl->fuse_groups != 0;
    if (nccl->net_name && snprintf(settings->net_name, sizeof settings->net_name, "%s",
                                   nccl->net_name) >= SETTING_TEXT_SIZE)
        return FAIL(TUTTI_ERR_ARGUMENT, "config.nccl->net_name is longer than %d characters",
                    SETTING_TEXT_SIZE - 1);
    return TUTTI_OK;
}

static tutti_status read_config(const tutti_config *config, struct settings *settings) {
    if (config->size < offsetof(tutti_config, hold_ms) || config->size > 4 * KIB)
        return FAIL(TUTTI_ERR_ARGUMENT, "config.size is %zu; start from TUTTI_CONFIG_INIT",
                    config->size);
    int64_t hold_ms = config->size >= SIZE_THROUGH(tutti_config, hold_ms) ? config->hold_ms : 0;
    const tutti_nccl_config *nccl = config->size >= sizeof *config ? config->nccl : NULL;
    settings->nonblocking = config->nonblocking;
    if (config->timeout_ms > 0)
        settings->timeout_ms = config->timeout_ms;
    if (hold_ms > 0)
        settings->hold_ms = hold_ms < LONGEST_HOLD_MS ? hold_ms : LONGEST_HOLD_MS;
    if (config->max_blocks > 0)
        settings->max_blocks = config->max_blocks;
    settings->deterministic |= config->deterministic;
    if (config->name)
        snprintf(settings->name, sizeof settings->name, "%s", config->name);
    if (config->timeout_ms < 0 || config->max_blocks < 0 || hold_ms < 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "config.%s is negative; 0 means the default",
                    config->timeout_ms < 0 ? "timeout_ms"
                    : hold_ms < 0          ? "hold_ms"
                                           : "max_blocks");
    if (config->reserved || has_unknown_field(config, config->size, sizeof *config))
        return refuse_unknown_field();
    tutti_status status = nccl ? read_nccl_config(nccl, settings) : TUTTI_OK;
    if (status == TUTTI_OK && config->transports)
        return store_list("config.transports", word_trim(config->transports), settings->transports);
    return status;
}

/* The edits that turn `word` into `name`, ignoring letter case. */
static size_t edit_distance(struct word word, const char *name) {
    size_t row[SETTING_TEXT_SIZE], length = strlen(name);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < word.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (strncasecmp(word.start + i, name + j - 1, 1) != 0);
            diagonal = row[j];
            row[j] = min_size(replaced, min_size(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static void warn_if_unknown(struct word variable) {
    const char *nearest = NULL;
    size_t least_edits = 4;
    FOR_EACH_SETTING (setting) {
        size_t edits = edit_distance(variable, setting->variable);
        if (edits == 0 && strncmp(variable.start, setting->variable, variable.length) == 0)
            return;
        if (edits < least_edits) {
            least_edits = edits;
            nearest = setting->variable;
        }
    }
    log_line(LOG_WARN, "%.*s is not a setting and is ignored%s%s%s", (int)variable.length,
             variable.start, nearest ? "; did you mean " : "", nearest ? nearest : "",
             nearest ? "?" : "");
}

static void warn_of_unknown_variables(void) {
    for (char **entry = environ; entry && *entry; entry++)
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) == 0)
            warn_if_unknown((struct word){*entry, strcspn(*entry, "=")});
}

void settings_set_timeout(struct settings *settings, int64_t timeout_ms) {
    settings->timeout_ms = timeout_ms < LONGEST_TIMEOUT_MS ? timeout_ms : LONGEST_TIMEOUT_MS;
}

tutti_status settings_load(const tutti_config *config, struct settings *settings) {
    static pthread_once_t warned = PTHREAD_ONCE_INIT;
    tutti_status status = TUTTI_OK;
    memset(settings, 0, sizeof *settings);
    settings->nccl = (tutti_nccl_config)TUTTI_NCCL_CONFIG_INIT;
    FOR_EACH_SETTING (setting)
        if (setting_is_number(setting))
            *(int64_t *)field_of(settings, setting) = setting->initial;
    settings_apply_defaults(settings);
    /* A failure does not stop the reading: the timeout still governs telling the peers of it. */
    if (config)
        status = read_config(config, settings);
    FOR_EACH_SETTING (setting) {
        tutti_status read = setting_read(setting, getenv(setting->variable), settings);
        status = read != TUTTI_OK ? read : status;
    }
    settings_set_timeout(settings, settings->timeout_ms);
    log_set_level((log_level)settings->log);
    pthread_once(&warned, warn_of_unknown_variables);
    return status;
}

void settings_load_interfaces(struct settings *settings) {
    memset(settings, 0, sizeof *settings);
    settings_apply_defaults(settings);
    FOR_EACH_SETTING (setting)
        if (setting->offset == offsetof(struct settings, interfaces))
            setting_read(setting, getenv(setting->variable), settings);
}

static void show(const struct settings *settings, const struct setting *setting, char *shown) {
    const void *field = field_of(settings, setting);
    if (setting->kind == LIST)
        snprintf(shown, SETTING_TEXT_SIZE, "%s",
                 *(const char *)field ? (const char *)field : "all");
    else if (*(const int64_t *)field == SETTING_AUTO)
        snprintf(shown, SETTING_TEXT_SIZE, "auto");
    else
        snprintf(shown, SETTING_TEXT_SIZE, "%" PRId64, *(const int64_t *)field);
}

tutti_status settings_compare(const struct settings *a, int rank_a, const struct settings *b,
                              int rank_b) {
    FOR_EACH_SETTING (setting) {
        if (!setting->shared)
            continue;
        char shown_a[SETTING_TEXT_SIZE], shown_b[SETTING_TEXT_SIZE];
        show(a, setting, shown_a);
        show(b, setting, shown_b);
        if (strcasecmp(shown_a, shown_b) != 0)
            return FAIL(TUTTI_ERR_MISMATCH,
                        "%s (or its config field) is %s on rank %d but %s on rank %d; give every "
                        "rank the same value",
                        setting->variable, shown_a, rank_a, shown_b, rank_b);
    }
    return TUTTI_OK;
}

void setting_describe_number(const struct setting *setting, int64_t value, struct text *text) {
    const char *choices = setting->choices;
    struct word choice = {0};
    if (value == SETTING_AUTO) {
        text_add(text, "auto");
    } else if (setting->kind == SWITCH) {
        text_add(text, value ? "on" : "off");
    } else if (setting->kind == SIZE) {
        text_add_bytes(text, (size_t)value);
    } else if (setting->kind == CHOICE) {
        for (int64_t i = 0; i <= value; i++)
            word_next(&choices, &choice);
        text_add(text, "%.*s", (int)choice.length, choice.start);
    } else {
        text_add(text, "%" PRId64, value);
    }
}

static void describe_value(const struct settings *settings, const struct setting *setting,
                           struct text *text) {
    const char *typed = getenv(setting->variable);
    struct word word = word_trim(typed ? typed : "");
    if (setting->kind == LIST)
        text_add(text, "%s", (const char *)field_of(settings, setting));
    else if (setting->kind == READ_WHERE_USED)
        text_add(text, "%.*s", (int)word.length, word.start);
    else
        setting_describe_number(setting, *(const int64_t *)field_of(settings, setting), text);
}

void settings_describe(const struct settings *settings, struct text *text) {
    FOR_EACH_SETTING (setting) {
        text_add(text, "%s=", setting->variable);
        describe_value(settings, setting, text);
        text_add(text, "\n");
    }
}
