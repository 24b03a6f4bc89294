/* The rows of the table of TUTTI_* variables. */
#ifndef BASE_SETTINGS_TABLE_H
#define BASE_SETTINGS_TABLE_H

#include "base/settings.h"

struct setting {
    const char *variable;
    enum { INTEGER, SIZE, SWITCH, CHOICE, LIST, READ_WHERE_USED } kind;
    bool shared;  /* all ranks must have the same value */
    bool tunable; /* a profile may set it; it is shared, and starts as SETTING_AUTO or empty */
    size_t offset;
    int64_t initial, least, most;
    const char *choices;

    /* Markdown, for the manual. `unset` is what a setting that is no number defaults to. */
    const char *config_field, *unset, *meaning;
};

/* It ends with a row that has no variable. */
extern const struct setting setting_table[];

#define FOR_EACH_SETTING(setting)                                                                  \
    for (const struct setting *setting = setting_table; setting->variable; setting++)

static inline bool setting_is_number(const struct setting *setting) {
    return setting->kind != LIST && setting->kind != READ_WHERE_USED;
}

/* settings.c. In a spelling that would be read back. */
void setting_describe_number(const struct setting *setting, int64_t value, struct text *text);

/* settings.c. NULL or an empty text leaves the setting as it is. */
tutti_status setting_read(const struct setting *setting, const char *typed,
                          struct settings *settings);

/* defaults.c. Those from tutti_setting_set_default. */
void settings_apply_defaults(struct settings *settings);

#endif
