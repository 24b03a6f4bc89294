/* Moves host memory between nodes with Gloo, for jobs without MPI. PyTorch ships none of Gloo's
   headers, so it goes through a ProcessGroupGloo, which _gloo.py connects. */
#pragma once

#include <tutti/transport.h>

namespace tutti {

tutti_transport gloo_transport();

} // namespace tutti
