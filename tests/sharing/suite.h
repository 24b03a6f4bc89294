/* The tables of the sharing suite. */
#ifndef SHARING_SUITE_H
#define SHARING_SUITE_H

#include "support/batch.h"
#include "support/test.h"

extern const struct test copy_free_tests[], household_tests[], turn_tests[];

#endif
