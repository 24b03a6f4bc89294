/* Keeps host code, and GPUs without access, away from device memory, through protection keys. */
#ifndef SIM_PROTECTION_H
#define SIM_PROTECTION_H

#include <stddef.h>
#include <stdint.h>

#include <cuda.h>

/* Sets of devices, one bit for each ordinal. */
struct access {
    uint8_t readers, writers;
};

enum { ALL_DEVICES = 0xff };

/* Also installs the handler that explains faults. */
void protection_start(void);

void protection_apply(uintptr_t start, size_t size, struct access access);

/* Gives this thread the rights of any of `devices`; 0 is host code. */
void protection_act_as(unsigned devices);

/* Lets this thread report a fault whatever the state of its stack. */
void protection_add_signal_stack(void);

#endif
