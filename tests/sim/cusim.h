/* What the simulated driver offers to tests beyond cuda.h. The real driver has no such symbols, so
   fetch them with dlsym from dlopen("libcuda.so.1"). */
#ifndef CUSIM_H
#define CUSIM_H

#include <stdbool.h>

/* The exit status after a broken rule or a leak. */
enum { CUSIM_EXIT_STATUS = 70 };

/* After cuInit: makes the Nth call from now fail, or none if `nth` is 0. */
void cusim_fail_call(long nth);

/* The function that was last made to fail, or NULL if the Nth call has not been reached. */
const char *cusim_failed_call(void);

/* After cuInit: whether a stray access to device memory faults on this machine. */
bool cusim_checks_access(void);

/* In a host function: lets it touch the memory that a kernel on this device may. */
void cusim_act_as_kernel(int device);

/* How often this process's kernels have called store_scratch. */
long cusim_scratch_stores(void);

/* How many kernels this process has launched in the remote memory sync domain. */
long cusim_remote_launches(void);

/* How many multimem instructions of this process's kernels have reached the allocation that is
   mapped at `memory`; with NULL, any memory. */
long cusim_switch_accesses(const void *memory);

/* After cuInit: calls on multicast objects hang while their function's name starts with `prefix`,
   which must last. NULL lets them go on. */
void cusim_hang_multicast(const char *prefix);

enum { CUSIM_MOST_GPUS = 8 };

/* What this process's kernels and copies have caused. README.md says what counts. */
struct cusim_traffic {
    unsigned long sent[CUSIM_MOST_GPUS]; /* bytes that have left each GPU for another */
    unsigned long between[CUSIM_MOST_GPUS]
                         [CUSIM_MOST_GPUS]; /* by sender and receiver; not multicast */
    unsigned long to_host[CUSIM_MOST_GPUS], from_host[CUSIM_MOST_GPUS];
    unsigned rounds;
};

/* Call both while this process has no kernel running. */
void cusim_traffic_start(void);
struct cusim_traffic cusim_traffic_stop(void);

#endif
