/* Functions of the CUDA driver that this process has opened, beyond those of gpu_driver.h. */
#ifndef SUPPORT_CUSIM_H
#define SUPPORT_CUSIM_H

#include <dlfcn.h>

#include "sim/cusim.h"
#include "support/check.h"

/* One of cuda.h's that has no versioned symbol. */
#define DRIVER(function) ((__typeof__(function) *)find_in_driver(#function))

/* One of the simulated driver's own. */
#define CUSIM(function) DRIVER(function)

static inline void *find_in_driver(const char *symbol) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CHECK(driver);
    void *function = dlsym(driver, symbol);
    CHECK_THAT(function, "the driver lacks %s", symbol);
    dlclose(driver);
    return function;
}

#endif
