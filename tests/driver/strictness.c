/* The simulated driver catches what it claims to. */
#include "harness.h"

extern const struct test_case rule_cases[], kernel_cases[], node_cases[], multicast_cases[];

int main(void) {
    const struct test_case *lists[] = {rule_cases, kernel_cases, node_cases, multicast_cases, NULL};
    return harness_main(lists);
}
