/* The process's pool of host streams. Each stream is a thread, so a process group has one only
   while it has calls queued. */
#pragma once

#include <functional>

#include <tutti/tutti.h>

namespace tutti {

tutti_stream take_host_stream();
/* What is still on the stream must not block. It may be called from there. */
void return_host_stream(tutti_stream stream);

/* Without a stream, or if it cannot be queued, the task runs on this thread, after the stream's
 * work. */
void run_on_host_stream(tutti_stream stream, std::function<void()> task);

} // namespace tutti
