/* Error bounds. A step of a sum errs by at most half a unit in the last place of the sum of the
   magnitudes, and a step of a product by as much of the product. The reference errs too. */
#include "support/error_bound.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "support/options.h"
#include "support/reference.h"

static bool is_deterministic(void) {
    const char *value = getenv("TUTTI_DETERMINISTIC");
    return value && (!strcasecmp(value, "on") || !strcasecmp(value, "true") ||
                     !strcasecmp(value, "yes") || !strcasecmp(value, "1"));
}

bool error_bound_applies(const struct call *call) {
    return options.arithmetic != EXACT && reference_is_float(call->type) &&
           (call->scaling || call->op == TUTTI_SUM || call->op == TUTTI_PROD ||
            call->op == TUTTI_AVG) &&
           !is_deterministic();
}

/* The relative error of one step of the reduction. */
static long double step_error(tutti_type type) {
    const bool widens = options.arithmetic == ANY_ORDER && type != TUTTI_F64;
    return reference_limits(widens ? TUTTI_F32 : type).rounding;
}

static long double bound_of_product(tutti_type type, const long double *terms, int ranks,
                                    long double reference) {
    const struct float_limits limits = reference_limits(type);
    const long double growth = powl(1 + step_error(type), 2 * ranks) - 1 + 3 * limits.rounding;
    long double highest = 1, lowest = 1;
    for (int rank = 0; rank < ranks; rank++)
        if (isfinite(terms[rank]) && terms[rank] != 0)
            *(fabsl(terms[rank]) > 1 ? &highest : &lowest) *= fabsl(terms[rank]);
    if (highest * (1 + growth) > limits.largest || lowest < 2 * limits.least_normal)
        return INFINITY;
    return isfinite(reference) ? growth * fabsl(reference) : 0;
}

/* Beyond its steps, a result may be rounded before and after an average's division. */
static long double bound_of_sum(tutti_type type, const long double *terms, int ranks, int divisor,
                                long double reference) {
    const struct float_limits limits = reference_limits(type);
    long double magnitudes = 0;
    for (int rank = 0; rank < ranks; rank++)
        magnitudes += isfinite(terms[rank]) ? fabsl(terms[rank]) : 0;
    const long double steps = 2 * (ranks + 1) * step_error(type) * magnitudes;
    if (magnitudes + steps > limits.largest)
        return INFINITY;
    if (!isfinite(reference))
        return 0;
    return steps / divisor + 4 * limits.rounding * fabsl(reference) +
           2 * ranks * limits.rounding * limits.least_normal;
}

double error_bound_of(const struct call *call, const long double *terms, int ranks,
                      double reference) {
    const tutti_op op = call->scaling ? TUTTI_SUM : call->op;
    return (double)(op == TUTTI_PROD ? bound_of_product(call->type, terms, ranks, reference)
                                     : bound_of_sum(call->type, terms, ranks,
                                                    op == TUTTI_AVG ? ranks : 1, reference));
}

bool error_bound_holds(double value, double reference, double bound) {
    return isinf(bound) || value == reference || (isnan(value) && isnan(reference)) ||
           fabsl((long double)value - reference) <= bound;
}
