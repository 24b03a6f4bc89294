/* The extension as one unit, since PyTorch's headers take most of the time to compile. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "backend.cpp"
#include "bootstrap.cpp"
#include "call.cpp"
#include "callbacks.cpp"
#include "collectives.cpp"
#include "communicator.cpp"
#include "flight_recorder.cpp"
#include "gloo_queue.cpp"
#include "gloo_transport.cpp"
#include "host_streams.cpp"
#include "module.cpp"
#include "monitored_barrier.cpp"
#include "norm.cpp"
#include "sparse.cpp"
#include "timeouts.cpp"
#include "work.cpp"
/* NOLINTEND(bugprone-suspicious-include) */
