/* One protection key for each set of rights, and the report of a fault. */
#include "protection.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "cusim.h"
#include "grid.h"
#include "memory.h"
#include "multicast.h"
#include "report.h"

enum { MAX_KEYS = 15 };

/* Only ever appended to, since the engine reads it without the lock. The first key admits every
   device, and also serves when the others have run out. */
static struct key {
    int number;
    struct access access;
} keys[MAX_KEYS];
static atomic_int key_count;

static struct sigaction previous_segv, previous_ill;

static bool add_key(struct access access) {
    int number = key_count < MAX_KEYS ? pkey_alloc(0, PKEY_DISABLE_ACCESS) : -1;
    if (number < 0)
        return false;
    keys[key_count] = (struct key){number, access};
    key_count++;
    return true;
}

static int key_for(struct access access) {
    for (int i = 0; i < key_count; i++)
        if (memcmp(&keys[i].access, &access, sizeof access) == 0)
            return keys[i].number;
    if (add_key(access))
        return keys[key_count - 1].number;
    static bool reported;
    if (!reported)
        report("out of protection keys: from now on, a GPU may touch others' memory unnoticed");
    reported = true;
    return keys[0].number;
}

void protection_apply(uintptr_t start, size_t size, struct access access) {
    int rights = (access.readers ? PROT_READ : 0) | (access.writers ? PROT_WRITE : 0);
    int failed = key_count > 0 && rights
                     ? pkey_mprotect((void *)start, size, rights, key_for(access))
                     : mprotect((void *)start, size, rights);
    if (failed)
        fatal("cannot protect device memory: %s", strerror(errno));
}

void protection_act_as(unsigned devices) {
    for (int i = 0; i < key_count; i++) {
        unsigned denied = keys[i].access.writers & devices   ? 0
                          : keys[i].access.readers & devices ? PKEY_DISABLE_WRITE
                                                             : PKEY_DISABLE_ACCESS;
        pkey_set(keys[i].number, denied);
    }
}

/* Faults are synchronous and end the process, so printing from the handler is safe enough. */
static void explain_fault(int signal, siginfo_t *fault, void *state) {
    (void)state;
    void *address = fault->si_addr;
    if (grid_is_running() && signal == SIGILL)
        grid_fault("made a misaligned access, in the instruction at", address);
    if (grid_is_running() && switch_serves(address))
        grid_fault("made a plain access to the multicast address", address);
    if (grid_is_running())
        grid_fault(fault->si_code == SEGV_PKUERR ? "touched memory not granted to its GPU, at"
                                                 : "touched unmapped or protected memory at",
                   address);
    if (signal == SIGSEGV && arena_contains((uintptr_t)address))
        fatal(fault->si_code == SEGV_PKUERR
                  ? "host code touched device memory at %p"
                  : "host code or a queued copy touched freed or unmapped CUDA memory at %p",
              address);
    /* Not ours. A fault happens again on return, under the former handler. */
    sigaction(signal, signal == SIGSEGV ? &previous_segv : &previous_ill, NULL);
    if (fault->si_code <= 0)
        raise(signal);
}

void protection_start(void) {
    /* Quiet unless asked: tests read stderr, and it must not depend on the CPU. */
    if (settings.check_access && !add_key((struct access){ALL_DEVICES, ALL_DEVICES}) &&
        settings.verbose)
        report("no protection keys here: stray accesses to mapped device memory go unnoticed");
    struct sigaction action = {.sa_sigaction = explain_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &previous_segv);
    sigaction(SIGILL, &action, &previous_ill);
}

void protection_add_signal_stack(void) {
    static char memory[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
}

bool cusim_checks_access(void) {
    return key_count > 0;
}

void cusim_act_as_kernel(int device) {
    protection_act_as(1U << device);
}
