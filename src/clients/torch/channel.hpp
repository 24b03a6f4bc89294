/* A communicator that any thread may use, and the streams of its lanes. */
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>

#include <c10/core/Stream.h>

#include <tutti/device.h>

#include "call.hpp"
#include "callbacks.hpp"

namespace tutti {

/* Whether a process group's failure has reached Python. All its channels share one. */
using Told = std::shared_ptr<std::atomic<bool>>;

class Channel {
  public:
    using Task = std::function<void()>;

    /* Takes over `comm`, which lasts until `close`. */
    static std::shared_ptr<Channel> open(tutti_comm *comm, c10::Device device, Told told,
                                         std::chrono::milliseconds timeout);

    /* At exit: closes every channel that is still open, after aborting them all if `aborts`. Gives
       the first failure that `close` found. */
    static std::string close_all(bool aborts);

    Channel(tutti_comm *comm, c10::Device device, Told told, std::chrono::milliseconds timeout);

    /* Submits the call's steps and copies on a CUDA stream or, on the host, runs them. */
    void submit(const Call &call, tutti_stream stream);

    /* On the host: queues the call's steps between two tasks, of which `before` may be empty. Later
       collectives follow all three. */
    void queue(const Call &call, Task before, Task after);
    /* Whether all of those have run. */
    bool is_idle();

    /* On the host: starts the call's transfers, as tutti_request_start. */
    void start_transfers(const Call &call, void (*done)(void *), void *argument,
                         tutti_request **request);

    c10::Stream gpu_stream(Lane lane);

    /* The communicator's failure, or null. */
    std::exception_ptr failure();
    void raise_failure();
    /* A queued collective on the host has failed, which `close` reports if nobody has been told. */
    void note_failed_call();
    /* The script has the failure by another way, such as a future. */
    void note_told();

    /* Whether this process is a fork of the one that opened it. Then it has none of its threads,
       and its locks may be held for good. */
    bool is_inherited() const;

    void abort();

    /* Waits for the queued calls, and gives a failure of theirs of which nobody has been told, or
     * else "". Unless the caller `can_tell` the script, other groups whose failure is still untold
     * keep their holds. */
    std::string close(bool can_tell = true);

    const c10::Device device;
    Callbacks callbacks;

  private:
    void check_submitted(tutti_status status);
    void check_open() const;
    void run_on_lane(Task task);
    void abort_if_blocked();
    bool holds_a_stream();
    bool may_be_behind_a_hold();
    /* If it has failed. These give a failure as `close` does. */
    std::string release_streams();
    std::string release_failed_streams(bool can_tell);
    std::string end_communicator(bool can_tell);

    const Told told_;
    const unsigned generation_;
    std::atomic<bool> is_closed_ = false, has_failed_on_lane_ = false;

    std::timed_mutex
        submitting_; /* for the members down to the next mutex, and for using the rank */
    tutti_device *host_ = nullptr;
    tutti_stream host_lane_ = nullptr;
    std::map<Lane, c10::Stream> gpu_streams_;

    std::shared_timed_mutex starting_; /* shared while transfers start */

    std::mutex asking_; /* never held for long */
    tutti_comm *comm_;
    std::exception_ptr failure_;
    bool is_aborted_ = false;
};

} // namespace tutti
