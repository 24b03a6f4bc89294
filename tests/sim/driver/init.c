/* The driver's start, its state after a fork, and the leak report at exit. */
#include "call.h"
#include "context.h"
#include "engine.h"
#include "memory.h"
#include "protection.h"
#include "report.h"
#include "residency.h"

static void lock_for_fork(void) {
    pthread_mutex_lock(&driver_lock);
}

static void unlock_in_parent(void) {
    pthread_mutex_unlock(&driver_lock);
}

/* As with the real driver, the child of an initialised process cannot use it. */
static void disable_in_child(void) {
    driver_state = DRIVER_FORKED;
    pthread_mutex_unlock(&driver_lock);
}

CUresult cuInit(unsigned flags) {
    static bool have_settings;
    DRIVER_CALL(BEFORE_INIT);
    if (!have_settings)
        settings_read();
    have_settings = true;
    TRY(call_count(NO_RULES));
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(settings.device_count > 0, NO_DEVICE);
    if (driver_state == DRIVER_READY)
        return CUDA_SUCCESS;
    arena_start();
    heap_start();
    protection_start();
    residency_start();
    engine_start();
    pthread_atfork(lock_for_fork, unlock_in_parent, disable_in_child);
    driver_state = DRIVER_READY;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    DRIVER_CALL(BEFORE_INIT);
    REQUIRE(version, INVALID_VALUE);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

/* A destructor runs after the program's own atexit handlers. */
__attribute__((destructor)) static void report_leaks(void) {
    pthread_mutex_lock(&driver_lock);
    if (driver_state == DRIVER_READY && settings.check_leaks) {
        int leaks = object_report_leaks(NULL) + context_report_leaks();
        if (leaks > 0 || vmm_report_descriptors() > 0)
            fatal("the process ends without having released everything");
    }
    pthread_mutex_unlock(&driver_lock);
}
