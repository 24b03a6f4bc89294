/* TUTTI_* variables, with values as people type them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/settings.h"
#include "unit/suite.h"

static struct settings loaded;

/* Each test has only the variables that it names. */
static tutti_status load_with(const tutti_config *config, const char *variable, const char *typed) {
    char entry[512], *only[] = {entry, NULL}, **usual = environ;
    snprintf(entry, sizeof entry, "%s=%s", variable, typed);
    environ = only;
    const tutti_status status = settings_load(config, &loaded);
    environ = usual;
    return status;
}

/* `spellings` are separated by bars. */
static void assert_all_mean(const char *variable, const int64_t *field, int64_t value,
                            const char *spellings) {
    char list[256], *rest = list;
    snprintf(list, sizeof list, "%s", spellings);
    for (const char *typed; (typed = strsep(&rest, "|"));)
        if (load_with(NULL, variable, typed) != TUTTI_OK || *field != value)
            fail_msg("%s=[%s] gives %jd, not %jd", variable, typed, (intmax_t)*field,
                     (intmax_t)value);
}

static void assert_all_refused(const char *variable, const char *spellings, const char *advice) {
    char list[256], *rest = list, complaint[256];
    snprintf(list, sizeof list, "%s", spellings);
    for (const char *typed; (typed = strsep(&rest, "|"));) {
        if (load_with(NULL, variable, typed) != TUTTI_ERR_ARGUMENT)
            fail_msg("%s=[%s] is not refused", variable, typed);
        snprintf(complaint, sizeof complaint, "%s is \"%s\"", variable, typed);
        if (!strstr(tutti_last_error(), complaint) || !strstr(tutti_last_error(), advice))
            fail_msg("%s=[%s] is refused with: %s", variable, typed, tutti_last_error());
    }
}

static void sizes(void **state) {
    const char *name = "TUTTI_ONE_SHOT_LIMIT";
    const int64_t *limit = &loaded.one_shot_limit;
    assert_all_mean(name, limit, 64 << 20,
                    "64M|64m|64MB|64MiB|64 mib|65536K|67108864|067108864 bytes|0.0625G|6.4e1M");
    assert_all_mean(name, limit, 64 << 20, " 64M |\t64M\r|64M\r\n|\"64M\"|'64 M'| ' 64M '\r");
    assert_all_mean(name, limit, 3 << 19, "1.5M|'1.5 mb'|1.500MiB");
    assert_all_mean(name, limit, 1 << 30, "1G|'1.0 gb'");
    assert_all_mean(name, limit, 0, "0|0B|0K");
    assert_all_mean(name, limit, SETTING_AUTO, "auto|AUTO|| |\"\"|\r");
}

static void bad_sizes(void **state) {
    const char *name = "TUTTI_ONE_SHOT_LIMIT", *advice = "a size such as";
    assert_all_refused(name, "-1|-64M|M|64Q|64MM|64M B|6 4M|1,5M|1..5M|'64M|\"64M'", advice);
    assert_all_refused(name, "4.096|4.096B", advice);
    /* In 64 bits the last three wrap around to 0, 1 and 0. */
    assert_all_refused(
        name, "9223372036854775808|18446744073709551616|18446744073709551617|17179869184G", advice);
    assert_all_refused(name, "1.5 gb|1073741825", "to 1 GiB");
    assert_all_refused("TUTTI_CHUNK_SIZE", "0|4095|257M", "from 4 KiB to 256 MiB");
}

static void integers(void **state) {
    assert_all_mean("TUTTI_MAX_BLOCKS", &loaded.max_blocks, 10, "10|010| 10\r|\"10\"");
    assert_all_refused("TUTTI_MAX_BLOCKS", "0|-1|1.5|4K|ten|10 20|2147483648|4294967297",
                       "a whole number");
    assert_all_refused("TUTTI_TIMEOUT_MS", "0|auto|30s|9223372036854775808", "a whole number");
}

static void the_longest_timeout_fits_in_nanoseconds(void **state) {
    assert_int_equal(load_with(NULL, "TUTTI_TIMEOUT_MS", "9223372036854775807"), TUTTI_OK);
    assert_in_range(loaded.timeout_ms, INT64_C(365) * 24 * 3600 * 1000, INT64_MAX / 2000000);
}

static void switches(void **state) {
    assert_all_mean("TUTTI_DETERMINISTIC", &loaded.deterministic, 1,
                    "1|on|ON|True|yes|Y| true\r|'on'");
    assert_all_mean("TUTTI_DETERMINISTIC", &loaded.deterministic, 0, "0|off|Off|FALSE|no|n|\"0\"|");
    assert_all_refused("TUTTI_DETERMINISTIC", "2|-1|o|onn|on off|auto", "on or off");
}

static void choices(void **state) {
    assert_all_mean("TUTTI_LOG", &loaded.log, LOG_INFO, "info|INFO| 'Info'\r");
    assert_all_refused("TUTTI_LOG", "inf|information|warn, info|1", "off, warn, info");
    assert_all_refused("TUTTI_SIMD", "avx|avx5120", "portable, neon, avx2, avx512");
}

static void lists(void **state) {
    static const char *const spellings[] = {"shm,cuda_ipc", " shm , cuda_ipc,\r", "'shm cuda_ipc'"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        assert_int_equal(load_with(NULL, "TUTTI_TRANSPORTS", spellings[i]), TUTTI_OK);
        assert_string_equal(loaded.transports, spellings[0]);
    }
    char too_long[SETTING_TEXT_SIZE + 1] = "";
    memset(too_long, 'x', SETTING_TEXT_SIZE);
    assert_int_equal(load_with(NULL, "TUTTI_TRANSPORTS", too_long), TUTTI_ERR_ARGUMENT);
    assert_non_null(strstr(tutti_last_error(), "TUTTI_TRANSPORTS"));
}

static void a_variable_overrides_the_config_unless_it_is_empty(void **state) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.max_blocks = 7;
    assert_int_equal(load_with(&config, "TUTTI_MAX_BLOCKS", "3"), TUTTI_OK);
    assert_int_equal(loaded.max_blocks, 3);
    assert_int_equal(load_with(&config, "TUTTI_MAX_BLOCKS", ""), TUTTI_OK);
    assert_int_equal(loaded.max_blocks, 7);
}

/* What a new process prints when it loads its settings twice. */
static const char *warnings_about(const char *variable) {
    static char text[1024];
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0)
        _exit(dup2(ends[1], STDERR_FILENO) < 0 || load_with(NULL, variable, "1") != TUTTI_OK ||
              load_with(NULL, variable, "1") != TUTTI_OK);
    close(ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    memset(text, 0, sizeof text);
    assert_true(read(ends[0], text, sizeof text - 1) >= 0);
    close(ends[0]);
    const char *after_prefix = strstr(text, "warning: ");
    return after_prefix ? after_prefix + strlen("warning: ") : text;
}

static void misspelt_variables(void **state) {
    static const char *const rows[][2] = {
        {"TUTTI_TIMEOUT", "; did you mean TUTTI_TIMEOUT_MS?"},
        {"TUTTI_TRANSPORT", "; did you mean TUTTI_TRANSPORTS?"},
        {"TUTTI_DETERMINISITC", "; did you mean TUTTI_DETERMINISTIC?"},
        {"tutti_max_blocks", "; did you mean TUTTI_MAX_BLOCKS?"},
        {"TUTTI_NOTHING_OF_THE_KIND", ""},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        char expected[256];
        snprintf(expected, sizeof expected, "%s is not a setting and is ignored%s\n", rows[i][0],
                 rows[i][1]);
        assert_string_equal(warnings_about(rows[i][0]), expected);
    }
    assert_string_equal(warnings_about("TUTTI_DETERMINISTIC"), "");
    assert_string_equal(warnings_about("TUTTI_NCCL_LIBRARY"), "");
    assert_string_equal(warnings_about("TUTTIFRUTTI"), "");
}

int test_settings(void) {
    static const struct CMUnitTest settings[] = {
        /* First: only a process's first load warns, and the children inherit that it has. */
        cmocka_unit_test(misspelt_variables),
        cmocka_unit_test(sizes),
        cmocka_unit_test(bad_sizes),
        cmocka_unit_test(integers),
        cmocka_unit_test(the_longest_timeout_fits_in_nanoseconds),
        cmocka_unit_test(switches),
        cmocka_unit_test(choices),
        cmocka_unit_test(lists),
        cmocka_unit_test(a_variable_overrides_the_config_unless_it_is_empty),
    };
    return cmocka_run_group_tests(settings, NULL, NULL);
}
