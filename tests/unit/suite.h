/* Tests of the library's inner parts, which link to what libtutti hides. */
#ifndef UNIT_SUITE_H
#define UNIT_SUITE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/numbers.h"

/* Each gives its number of failures. */
int test_count_sketch(void);
int test_flow(void);
int test_call_log(void);
int test_profile(void);
int test_quota(void);
int test_settings(void);
int test_system(void);
int test_listener(void);
int test_conn(void);
int test_boot(void);
int test_links(void);
int test_heartbeat(void);
int test_topology(void);

#endif
