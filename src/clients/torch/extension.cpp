/* The extension as one unit, since PyTorch's headers take most of the time to compile. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "backend.cpp"
#include "call.cpp"
#include "callbacks.cpp"
#include "channel.cpp"
#include "collectives.cpp"
#include "meeting.cpp"
#include "module.cpp"
#include "store_transport.cpp"
#include "work.cpp"
/* NOLINTEND(bugprone-suspicious-include) */
