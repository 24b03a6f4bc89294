/* The library's clock_now in this process, which a test can slow down or move forward. So a timeout
   needs no real waiting, and a busy machine does not use up a grace period. */
#ifndef SUPPORT_TEST_CLOCK_H
#define SUPPORT_TEST_CLOCK_H

#include "support/rank.h"

/* Past any test's timeout. A kernel times a wait of over an hour by the host's clock, so a skip of
   this length also ends the waits on a real GPU. */
#define PAST_THE_TIMEOUT_MS (INT64_C(2) * 3600 * 1000)

void test_clock_skip(int64_t ms);

/* Both by a factor of 16. A fast clock suits only a rank whose every wait is meant to expire. */
void test_clock_slow_down(void);
void test_clock_speed_up(void);

/* Collective, unless `rank` is NULL, and returns at once. When the calling thread of every rank has
   been blocked or spinning for a moment, the clock resumes its speed and skips `ms`. A wait may
   begin later than that, in a kernel or a later phase, so the skip recurs every two seconds. */
void test_clock_skip_when_blocked(const struct rank *rank, int64_t ms);

/* Ends the skips, and any change of speed. */
void test_clock_resume(void);

#endif
