/* The parameter queries. NCCL 2.32 answers them only for its log, and these values describe
   Tutti's. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "entry.h"
#include "later.h"
#include "report.h"

/* As in NCCL, a typed query works only on a parameter of exactly that type. */
struct parameter {
    const char *key, *type;
    size_t bytes; /* of a number; 0 for a string */
    const char *text;
    uint64_t number;
};

static const struct parameter parameters[] = {
    {"NCCL_DEBUG", "enum", sizeof(int), .text = NULL},
    {"NCCL_DEBUG_FILE", "string", .text = ""},
    {"NCCL_DEBUG_LEVELS", "uint32_t", sizeof(uint32_t), .text = "NONE"},
    {"NCCL_DEBUG_SUBSYS", "uint64_t", sizeof(uint64_t), "ALL", UINT64_MAX},
    {"NCCL_DEBUG_TIMESTAMP_FORMAT", "string", .text = ""},
    {"NCCL_DEBUG_TIMESTAMP_LEVELS", "uint32_t", sizeof(uint32_t), .text = "NONE"},
    {"NCCL_SET_THREAD_NAME", "bool", sizeof(bool), "TRUE", true},
};
enum { PARAMETERS = sizeof parameters / sizeof *parameters };

static struct parameter current(parameter_handle handle) {
    struct parameter value = *handle;
    if (!value.text) {
        value.number = report_debug_level();
        value.text = report_debug_names[value.number];
    }
    return value;
}

static ncclResult_t read_value(parameter_handle handle, const void *out, const char *name,
                               struct parameter *value) {
    if (!out)
        return FAIL(ncclInvalidArgument, "%s: the pointer for the result is NULL", name);
    for (int i = 0; i < PARAMETERS; i++)
        if (handle == &parameters[i]) {
            *value = current(handle);
            return ncclSuccess;
        }
    return FAIL(ncclInvalidArgument, "%s: the handle is not from ncclParamBind", name);
}

LATER_ENTRY(ncclParamBind, parameter_handle *out, const char *key) {
    if (!out || !key)
        return FAIL(ncclInvalidArgument, "ncclParamBind: an argument is NULL");
    for (int i = 0; i < PARAMETERS; i++)
        if (strcmp(key, parameters[i].key) == 0) {
            *out = &parameters[i];
            return ncclSuccess;
        }
    return FAIL(ncclInvalidArgument, "there is no parameter \"%s\"", key);
}

/* Tutti's processors are little-endian, so a number's first bytes are its value. */
static ncclResult_t get_typed(parameter_handle handle, void *out, const char *type,
                              const char *name) {
    ncclResult_t result;
    struct parameter value;
    TRY(read_value(handle, out, name, &value));
    if (strcmp(value.type, type) != 0)
        return FAIL(ncclInvalidArgument, "%s: the type of %s is %s", name, value.key, value.type);
    memcpy(out, &value.number, value.bytes);
done:
    return result;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE_GETTER(suffix, type)                                                                \
    LATER_ENTRY(ncclParamGet##suffix, parameter_handle handle, type *out) {                        \
        return get_typed(handle, out, #type, "ncclParamGet" #suffix);                              \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
FOR_EACH_PARAMETER_TYPE(DEFINE_GETTER)

LATER_ENTRY(ncclParamGet, parameter_handle handle, void *out, int capacity, int *length) {
    ncclResult_t result;
    struct parameter value;
    TRY(read_value(handle, length ? out : NULL, "ncclParamGet", &value));
    const int bytes = (int)(value.bytes ? value.bytes : strlen(value.text) + 1);
    *length = bytes <= capacity ? bytes : 0;
    if (bytes > capacity)
        return FAIL(ncclInvalidArgument, "ncclParamGet: %s takes %d bytes", value.key, bytes);
    memcpy(out, value.bytes ? (const void *)&value.number : value.text, (size_t)bytes);
done:
    return result;
}

LATER_ENTRY(ncclParamGetStr, parameter_handle handle, const char **out) {
    struct parameter value;
    ncclResult_t result = read_value(handle, out, "ncclParamGetStr", &value);
    if (result == ncclSuccess)
        *out = value.text;
    return result;
}

LATER_ENTRY(ncclParamGetParameter, const char *key, const char **value, int *length) {
    ncclResult_t result;
    parameter_handle handle;
    if (!key || !value || !length)
        return FAIL(ncclInvalidArgument, "ncclParamGetParameter: an argument is NULL");
    *value = NULL;
    *length = 0;
    TRY(later_ncclParamBind(&handle, key));
    *value = current(handle).text;
    *length = (int)strlen(*value);
done:
    return result;
}

LATER_ENTRY(ncclParamGetAllParameterKeys, const char ***table, int *length) {
    static _Thread_local const char *keys[PARAMETERS];
    if (!table || !length)
        return FAIL(ncclInvalidArgument, "ncclParamGetAllParameterKeys: an argument is NULL");
    for (int i = 0; i < PARAMETERS; i++)
        keys[i] = parameters[i].key;
    *table = keys;
    *length = PARAMETERS;
    return ncclSuccess;
}

void later_pncclParamDumpAll(void) __asm__("pncclParamDumpAll")
    __attribute__((alias("ncclParamDumpAll")));
void later_ncclParamDumpAll(void) {
    for (int i = 0; i < PARAMETERS; i++)
        report_line("%s=%s", parameters[i].key, current(&parameters[i]).text);
}
