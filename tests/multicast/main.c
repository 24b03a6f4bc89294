/* Multicast objects, and what is particular to transport multicast. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "multicast/suite.h"
#include "support/cusim.h"
#include "support/worker.h"

bool join_switch(struct rank *rank, const char *transports) {
    tutti_config config = rank_config();
    config.transports = transports;
    const tutti_status status = rank_try_join(rank, &config);
    if (status == TUTTI_ERR_UNSUPPORTED && options.platform == PLATFORM_CUDA &&
        (strstr(tutti_last_error(), "does not support") ||
         strstr(tutti_last_error(), "share a GPU"))) {
        worker_skip("it needs a GPU behind NVSwitch for each rank");
        return false;
    }
    CHECK_OK(status);
    return true;
}

void use_profile(const char *sections) {
    char path[32];
    const int file = memfd_create("profile", MFD_CLOEXEC);
    CHECK(file >= 0 && dprintf(file, "tutti-profile 1\n%s", sections) > 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    CHECK(setenv("TUTTI_PROFILE", path, true) == 0);
}

bool describes(const struct rank *rank, const char *text) {
    char all[16384];
    CHECK(tutti_comm_describe(rank->comm, all, sizeof all) < sizeof all);
    return strstr(all, text) != NULL;
}

void run_and_expect_switch(struct rank *rank, struct batch *batch, const void *memory,
                           bool expected, const struct call *call) {
    const bool counts = options.platform == PLATFORM_SIM;
    const long before = counts ? CUSIM(cusim_switch_accesses)(memory) : 0;
    batch_finish(batch);
    if (counts)
        CHECK_THAT(rank_any(rank, CUSIM(cusim_switch_accesses)(memory) > before) == expected,
                   "in %s, the switch %s %s", call_text(call),
                   expected ? "never touched" : "touched", memory ? "the buffer" : "memory");
}

int main(int argc, char **argv) {
    static const struct test *const tables[] = {object_tests,   call_tests, choice_tests,
                                                fallback_tests, hang_tests, NULL};
    return tests_main("multicast", tables, argc, argv);
}
