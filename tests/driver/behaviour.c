/* What libtutti relies on in a CUDA driver. The real one and the simulated one must both pass. */
#include "rig.h"

extern const struct rig_case context_cases[], memory_cases[], sharing_cases[], stream_cases[],
    capture_cases[];

int main(void) {
    const struct rig_case *lists[] = {context_cases, memory_cases,  sharing_cases,
                                      stream_cases,  capture_cases, NULL};
    return rig_main(lists);
}
