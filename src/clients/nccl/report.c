/* The version, errors, and the variables NCCL_DEBUG and NCCL_SOCKET_IFNAME. */
#include "report.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "entry.h"

enum { TEXT_SIZE = 1024 };

/* By this name the transport `nccl` knows that it has not found NCCL. */
extern const char tutti_nccl_drop_in;
const char tutti_nccl_drop_in = 1;

/* One for the process, as in NCCL: a watchdog thread may see an error that another prints. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char last_error[TEXT_SIZE];

/* The thread that held it is not in a forked child. */
static void renew_lock(void) {
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void prepare_for_forks(void) {
    pthread_atfork(NULL, NULL, renew_lock);
}

const char *const report_debug_names[] = {"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"};

enum debug report_debug_level(void) {
    const char *typed = getenv("NCCL_DEBUG");
    char word[16];
    if (!typed || sscanf(typed + strspn(typed, " \t\"'"), "%15[A-Za-z]", word) != 1)
        return DEBUG_OFF;
    enum debug level = DEBUG_TRACE;
    while (level > DEBUG_OFF && strcasecmp(word, report_debug_names[level]) != 0)
        level--;
    return level;
}

/* A full pipe would block the rank, and one without a reader would kill it. */
static bool may_print(void) {
    enum { MAX_WAIT_MS = 100 };
    struct pollfd stream = {STDERR_FILENO, POLLOUT, 0};
    return poll(&stream, 1, MAX_WAIT_MS) > 0 && stream.revents == POLLOUT;
}

void report_line(const char *format, ...) {
    char text[TEXT_SIZE + 16];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (may_print())
        dprintf(STDERR_FILENO, "tutti[%d] %s\n", (int)getpid(), text);
}

void report_error(const char *format, ...) {
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    /* Programs poll a failed communicator. */
    bool is_new = strcmp(last_error, text) != 0;
    memcpy(last_error, text, strlen(text) + 1);
    pthread_mutex_unlock(&lock);
    if (is_new && report_debug_level() >= DEBUG_WARN)
        report_line("NCCL WARN %s", text);
}

ncclResult_t report_failure(tutti_status status) {
    report_error("%s", tutti_last_error());
    switch (status) {
    case TUTTI_ERR_UNSUPPORTED:
    case TUTTI_ERR_USAGE:
    case TUTTI_ERR_MISMATCH: return ncclInvalidUsage;
    case TUTTI_ERR_PEER_LOST:
    case TUTTI_ERR_TIMEOUT:
    case TUTTI_ERR_ABORTED: return ncclRemoteError;
    case TUTTI_ERR_NO_DEVICE:
    case TUTTI_ERR_NO_MEMORY:
    case TUTTI_ERR_BACKEND: return ncclUnhandledCudaError;
    default: return tutti_status_is_fatal(status) ? ncclSystemError : ncclInvalidArgument;
    }
}

ncclResult_t report_read_variables(void) {
    static atomic_flag has_printed = ATOMIC_FLAG_INIT;
    enum debug level = report_debug_level();
    if (level >= DEBUG_VERSION && !atomic_flag_test_and_set(&has_printed))
        report_line("NCCL version %d.%d.%d, played by Tutti %s", EMULATED_VERSION / 10000,
                    EMULATED_VERSION / 100 % 100, EMULATED_VERSION % 100, tutti_version());
    tutti_status status =
        tutti_setting_set_default("TUTTI_LOG", level >= DEBUG_INFO ? "info" : NULL);
    if (status == TUTTI_OK)
        status = tutti_setting_set_default("TUTTI_SOCKET_IFNAME", getenv("NCCL_SOCKET_IFNAME"));
    return result_of(status);
}

ENTRY(ncclGetVersion, int *version) {
    ncclResult_t result = REQUIRE(version);
    if (result == ncclSuccess)
        *version = EMULATED_VERSION;
    return result;
}

#define DETAILS " (run with NCCL_DEBUG=WARN for details)"

ENTRY_OF(const char *, ncclGetErrorString, ncclResult_t result) {
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error" DETAILS;
    case ncclSystemError: return "unhandled system error" DETAILS;
    case ncclInternalError: return "internal error" DETAILS;
    case ncclInvalidArgument: return "invalid argument" DETAILS;
    case ncclInvalidUsage: return "invalid usage" DETAILS;
    case ncclRemoteError: return "a remote rank exited, aborted or was late" DETAILS;
    case ncclInProgress: return "the operation is in progress";
    default: return "unknown result code";
    }
}

ENTRY_OF(const char *, ncclGetLastError, ncclComm_t comm) {
    static _Thread_local char copy[TEXT_SIZE];
    pthread_mutex_lock(&lock);
    memcpy(copy, last_error, sizeof copy);
    pthread_mutex_unlock(&lock);
    return copy;
}

/* Later versions of nccl.h drop these, or never had them. NCCL_DEBUG is read at each use. */
void ncclResetDebugInitInternal(void);
void ncclResetDebugInitInternal(void) {
    report_read_variables();
}
void ncclResetDebugInit(void) __attribute__((alias("ncclResetDebugInitInternal")));
void pncclResetDebugInit(void) __attribute__((alias("ncclResetDebugInitInternal")));
