/* How far a float reduction may lie from the reference on a route with an order of its own. */
#ifndef SUPPORT_ERROR_BOUND_H
#define SUPPORT_ERROR_BOUND_H

#include "support/call.h"

/* Whether the command line allows this call any error. TUTTI_DETERMINISTIC allows none. */
bool error_bound_applies(const struct call *call);

/* Of one element, from each rank's term: its input, times its scalar in a scaled sum. It is
   infinite where some order overflows or underflows, so that no result can be refused. */
double error_bound_of(const struct call *call, const long double *terms, int ranks,
                      double reference);

bool error_bound_holds(double value, double reference, double bound);

#endif
