/* A communicator that any thread may use, and the streams of its lanes. */
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include <c10/core/Stream.h>

#include <tutti/device.h>

#include "call.hpp"

namespace tutti {

/* Whether a process group's failure has reached Python. All its channels share one. */
using Told = std::shared_ptr<std::atomic<bool>>;

class Channel {
  public:
    /* Takes over `comm`, which lasts until `close`. */
    static std::shared_ptr<Channel> open(tutti_comm *comm, c10::Device device, Told told);

    /* Closes every channel that is still open, and aborts them if that takes longer than `grace`.
       Gives the first failure that `close` found. */
    static std::string close_all(std::chrono::milliseconds grace);

    /* Whether this thread is in a function that was given to `call_back`. */
    static bool is_calling_back();

    Channel(tutti_comm *comm, c10::Device device, Told told);

    /* Submits the call on a CUDA stream or, on the host, runs it. */
    void submit(const Call &call, tutti_stream stream);

    /* On the host: queues the call, and behind it `done(argument)`. */
    void queue(const Call &call, void (*done)(void *), void *argument);

    /* From `done`: runs `function(argument)` on a thread that no call needs. */
    void call_back(void (*function)(void *), void *argument);

    c10::Stream gpu_stream(Lane lane);

    /* The communicator's failure, or null. */
    std::exception_ptr failure();
    void raise_failure();

    void abort();

    /* Waits for the queued calls. A GPU's are not checked as they end, so this gives a failure of
       theirs of which nobody has been told, or else "". */
    std::string close();

    const c10::Device device;
    bool may_use_mpi = false;

  private:
    void check_submitted(tutti_status status);
    void check_open() const;
    tutti_stream host_stream(Lane lane);

    const Told told_;
    const pid_t process_;
    tutti_device *host_ = nullptr;

    std::mutex submitting_; /* for the members down to the next mutex, and for using the rank */
    bool is_closed_ = false;
    std::map<Lane, tutti_stream> host_streams_;
    std::map<Lane, c10::Stream> gpu_streams_;
    tutti_stream callbacks_ = nullptr;

    std::mutex asking_; /* never held for long */
    tutti_comm *comm_;
    std::exception_ptr failure_;
};

} // namespace tutti
