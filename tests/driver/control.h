/* Calls into cusim.h, for a driver that was opened at run time. */
#ifndef DRIVER_CONTROL_H
#define DRIVER_CONTROL_H

#include <dlfcn.h>
#include <stdlib.h>

#include "cusim.h"
#include "harness.h"

#define CUSIM(function) ((__typeof__(function) *)dlsym(cu.library, #function))

static inline void skip_without_access_checks(void) {
    if (!CUSIM(cusim_checks_access)())
        _Exit(HARNESS_SKIPPED);
}

#endif
