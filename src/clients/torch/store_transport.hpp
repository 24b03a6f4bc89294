/* Moves host memory between nodes through a PyTorch store, for jobs without MPI. It is slow, but
   PyTorch needs no more of it than barriers and pickled objects. */
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <tutti/transport.h>

namespace tutti {

/* For one communicator. `store` must last until its creation has ended. */
tutti_transport transport_through(const c10::intrusive_ptr<c10d::Store> &store);

} // namespace tutti
