/* Makes the process's token once, since a look at /proc is a tenth of a split's time. */
#include "base/process.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"

static _Atomic uint64_t token; /* 0 until it is made */

static void forget_token(void) {
    token = 0;
}
ON_FORK(forget_token)

static uint64_t make_token(void) {
    /* The kernel draws 16 bytes at exec. Folding them gives away neither the stack guard nor the
       pointer guard that the C library takes from there. */
    uint64_t drawn[2];
    memcpy(drawn, (const void *)getauxval(AT_RANDOM), sizeof drawn);
    /* Forked processes share those. */
    struct stat space = {0};
    stat("/proc/self/ns/pid", &space);
    return (drawn[0] ^ drawn[1]) + ((uint64_t)space.st_ino << 32) + (uint64_t)getpid();
}

uint64_t process_token(void) {
    if (token == 0)
        token = make_token();
    return token;
}
