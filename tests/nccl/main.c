/* `nccl --help` lists the options. */
#include <dlfcn.h>

#include "nccl/suite.h"
#include "support/clock.h"

struct nccl_control *control(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    struct nccl_control *found = library ? dlsym(library, "nccl_control") : NULL;
    CHECK_THAT(found, "libnccl.so.2 is not the double");
    return found;
}

void await_all(const atomic_int *count) {
    while (control()->aborted + control()->destroyed < control()->made)
        clock_sleep_ms(1);
    CHECK(*count > 0);
}

int main(int argc, char **argv) {
    static const struct test *const tables[] = {start_tests, failure_tests, group_tests, NULL};
    return tests_main("nccl", tables, argc, argv);
}
