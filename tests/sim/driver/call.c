/* The common start of every driver function, and the failure of the Nth one. */
#include "call.h"

#include <string.h>

#include "context.h"
#include "cusim.h"
#include "report.h"
#include "stream.h"

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
enum driver_state driver_state;
_Thread_local bool in_host_function;

static _Thread_local const char *current_function;
static const char *failed_function;

const char *call_name(void) {
    return current_function;
}

void call_explain(const char *error, const char *condition) {
    if (settings.verbose)
        report("%s returns CUDA_ERROR_%s: it requires %s", current_function, error, condition);
}

/* cuMemAlloc also names cuMemAlloc_v2. */
static bool is_counted(const char *function) {
    const char *wanted = settings.fail_function;
    if (!wanted || strcmp(function, wanted) == 0)
        return true;
    size_t length = strcspn(function, "_");
    return strlen(wanted) == length && strncmp(function, wanted, length) == 0;
}

CUresult call_count(unsigned rules) {
    if (settings.fail_call == 0 || !is_counted(current_function) || --settings.fail_call > 0)
        return CUDA_SUCCESS;
    failed_function = current_function;
    if (settings.verbose)
        report("making %s fail", current_function);
    return rules & ALLOCATES ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

static CUresult check_rules(unsigned rules, CUresult *injected) {
    REQUIRE(driver_state != DRIVER_FORKED, NOT_INITIALIZED);
    REQUIRE(!in_host_function, NOT_PERMITTED);
    if (rules & BEFORE_INIT)
        return CUDA_SUCCESS;
    REQUIRE(driver_state == DRIVER_READY, NOT_INITIALIZED);
    *injected = call_count(rules);
    if (!(rules & RELEASES))
        TRY(*injected);
    if (rules & NEEDS_CONTEXT)
        TRY(context_check_current());
    return rules & UNSAFE_IN_CAPTURE ? capture_check_unsafe_call() : CUDA_SUCCESS;
}

struct call call_enter(const char *function, unsigned rules) {
    pthread_mutex_lock(&driver_lock);
    current_function = function;
    struct call call = {0};
    call.refusal = check_rules(rules, &call.injected);
    return call;
}

void call_leave(const struct call *call) {
    (void)call;
    pthread_mutex_unlock(&driver_lock);
}

void cusim_fail_call(long nth) {
    pthread_mutex_lock(&driver_lock);
    settings.fail_call = nth;
    if (nth > 0)
        failed_function = NULL;
    pthread_mutex_unlock(&driver_lock);
}

const char *cusim_failed_call(void) {
    pthread_mutex_lock(&driver_lock);
    const char *function = failed_function;
    pthread_mutex_unlock(&driver_lock);
    return function;
}
