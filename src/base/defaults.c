/* The defaults that a program has given to settings. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/settings_table.h"

struct given {
    const struct setting *setting;
    char *value;
    struct given *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct given *defaults;
LOCK_ACROSS_FORK(lock)

static tutti_status keep(const struct setting *setting, const char *value) {
    struct given *given = malloc(sizeof *given), **link = &defaults;
    char *copy = strdup(value);
    if (!given || !copy) {
        free(given);
        free(copy);
        return error_from_errno("keep a setting's default");
    }
    pthread_mutex_lock(&lock);
    while (*link && (*link)->setting != setting)
        link = &(*link)->next;
    struct given *earlier = *link;
    *given = (struct given){setting, copy, earlier ? earlier->next : NULL};
    *link = given;
    pthread_mutex_unlock(&lock);
    if (earlier)
        free(earlier->value);
    free(earlier);
    return TUTTI_OK;
}

tutti_status tutti_setting_set_default(const char *variable, const char *value) {
    const struct setting *setting = setting_table;
    struct settings trial;
    while (variable && setting->variable && strcmp(setting->variable, variable) != 0)
        setting++;
    if (!variable || !setting->variable)
        return FAIL(TUTTI_ERR_ARGUMENT, "tutti_setting_set_default: %s is not a setting",
                    variable ? variable : "NULL");
    if (setting->kind == READ_WHERE_USED)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "tutti_setting_set_default: %s comes only from the environment", variable);
    tutti_status status = setting_read(setting, value, &trial);
    return status == TUTTI_OK ? keep(setting, value ? value : "") : status;
}

void settings_apply_defaults(struct settings *settings) {
    pthread_mutex_lock(&lock);
    for (const struct given *given = defaults; given; given = given->next)
        setting_read(given->setting, given->value, settings);
    pthread_mutex_unlock(&lock);
}
