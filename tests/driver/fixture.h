/* What most cases need: a context, the test kernels, two streams and some memory. */
#ifndef DRIVER_FIXTURE_H
#define DRIVER_FIXTURE_H

#include "harness.h"

enum { FIXTURE_WORDS = 8192 };
#define LONG_WAIT_NS UINT64_C(10000000000)

extern const unsigned long long kernel_image[];

extern struct fixture {
    CUdevice device; /* 0, unless set before fixture_open */
    CUcontext context;
    CUmodule module;
    CUstream stream, other_stream; /* non-blocking */
    CUevent event;
    CUdeviceptr words; /* zeroed device memory */
    uint64_t *pinned;  /* zeroed */
    uint64_t *gate;    /* pinned */
} gpu;

void fixture_open(void);
void fixture_close(void);

CUfunction kernel_named(const char *name);
int attribute(CUdevice_attribute name);

/* The number of blocks of a kernel that the GPU holds at once. */
unsigned resident_blocks(const char *name);

CUresult try_launch(const char *name, unsigned blocks, CUstream stream, struct test_args args);
void launch(const char *name, unsigned blocks, CUstream stream, struct test_args args);

/* Queues the `append` kernel on TEST_THREADS words. */
void append(CUstream stream, CUdeviceptr words, unsigned digit);

/* Reads device memory without waiting for the fixture's streams, or the default ones. */
uint64_t peek(CUdeviceptr word);

/* Holds a stream until gate_open. */
void gate_close(CUstream stream);
void gate_open(void);

/* Virtual memory on the fixture's device, in pieces of the granularity. */
CUmemAllocationProp vmm_properties(void);
size_t vmm_granularity(void);
CUmemGenericAllocationHandle vmm_create(void);
CUresult vmm_grant(CUdeviceptr address, CUdevice device);
CUdeviceptr vmm_map(CUmemGenericAllocationHandle handle); /* releases the handle */
void vmm_unmap(CUdeviceptr address);

#endif
