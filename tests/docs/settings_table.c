/* Prints the table of settings as the Markdown of docs/settings.md. */
#include <stdio.h>

#include "base/settings_table.h"

static void add_number(const struct setting *setting, int64_t value, struct text *text) {
    text_add(text, "`");
    setting_describe_number(setting, value, text);
    text_add(text, "`");
}

static void add_values(const struct setting *setting, struct text *text) {
    if (setting->kind == CHOICE) {
        text_add(text, "%s", setting->choices);
    } else if (setting->kind == SWITCH) {
        text_add(text, "on, off");
    } else if (setting_is_number(setting)) {
        setting_describe_number(setting, setting->least, text);
        text_add(text, setting->most >= INT32_MAX ? " or more" : " to ");
        if (setting->most < INT32_MAX)
            setting_describe_number(setting, setting->most, text);
    }
}

static void print_row(const struct setting *setting) {
    char row[1024];
    struct text text = text_over(row, sizeof row);
    text_add(&text, "| `%s`%s |", setting->variable, setting->shared ? " *" : "");
    if (setting->config_field)
        text_add(&text, " `%s`", setting->config_field);
    text_add(&text, " | ");
    if (setting_is_number(setting))
        add_number(setting, setting->initial, &text);
    else
        text_add(&text, "%s", setting->unset);
    text_add(&text, " | ");
    add_values(setting, &text);
    printf("%s | %s |\n", row, setting->meaning);
}

int main(void) {
    puts("| Variable | Config field | Default | Range | Meaning |\n|---|---|---|---|---|");
    FOR_EACH_SETTING (setting) {
        if (!setting->meaning || (!setting_is_number(setting) && !setting->unset)) {
            fprintf(stderr, "%s lacks `meaning` or `unset`\n", setting->variable);
            return 1;
        }
        print_row(setting);
    }
    return 0;
}
