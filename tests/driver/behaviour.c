/* What libtutti relies on in a CUDA driver. The real one and the simulated one must both pass. */
#include "harness.h"

extern const struct test_case context_cases[], memory_cases[], sharing_cases[], stream_cases[],
    capture_cases[];

int main(void) {
    const struct test_case *lists[] = {context_cases, memory_cases,  sharing_cases,
                                       stream_cases,  capture_cases, NULL};
    return harness_main(lists);
}
