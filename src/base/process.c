/* Asks /proc about processes. */
#include "base/process.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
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

/* It is made once, since a look at /proc is a tenth of a split's time. */
uint64_t process_token(void) {
    if (token == 0)
        token = make_token();
    return token;
}

/* The line is "PID (NAME) STATE PARENT ...", and the name may hold anything. */
struct process_facts process_facts_of(int pid) {
    char path[64], line[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return (struct process_facts){0};
    const char *end = fread(line, 1, sizeof line - 1, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    if (!end || strlen(end) < sizeof ") S")
        return (struct process_facts){0};
    return (struct process_facts){(int)strtol(end + 3, NULL, 10), end[2] == 'T' || end[2] == 't'};
}
