/* A socket between a case and its peer process, for bytes and descriptors. */
#ifndef DRIVER_PEER_SOCKET_H
#define DRIVER_PEER_SOCKET_H

#include "harness.h"

/* Like peer_start. Afterwards each side talks to the other. */
pid_t peer_start_connected(void (*body)(void));

void peer_send(const void *bytes, size_t size);
void peer_receive(void *bytes, size_t size);

/* Waits until the other side gets here too. */
void peer_barrier(void);

/* Exports an allocation to the other side, which gets a descriptor. */
void peer_send_allocation(CUmemGenericAllocationHandle handle);
CUresult peer_import_allocation(CUmemGenericAllocationHandle *handle);

/* Maps the other side's allocation, and appends `digit` to it between two barriers. */
CUdeviceptr peer_import_and_append(unsigned digit);

#endif
