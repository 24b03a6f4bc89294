/* The tests of machines.c. */
#ifndef TRAFFIC_MACHINES_H
#define TRAFFIC_MACHINES_H

#include "support/test.h"

extern const struct test machine_tests[];

#endif
