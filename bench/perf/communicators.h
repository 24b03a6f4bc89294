/* tutti-perf communicators: what a communicator costs in time, threads and descriptors. */
#ifndef PERF_COMMUNICATORS_H
#define PERF_COMMUNICATORS_H

/* The device is open, and this process has made no communicator yet. */
void communicators_run(void);

#endif
