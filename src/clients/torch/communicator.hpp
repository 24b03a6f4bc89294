/* A communicator that any thread may use, and its streams. */
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <shared_mutex>

#include <c10/core/Stream.h>

#include <tutti/device.h>

#include "call.hpp"
#include "callbacks.hpp"

namespace tutti {

/* Whether a process group's failure has been reported to Python. All its communicators share
   one. */
using ReportedFlag = std::shared_ptr<std::atomic<bool>>;

/* A failure's reason, and the global ranks at fault. */
using Blame = std::pair<std::string, std::vector<uint64_t>>;

class Communicator {
  public:
    using Task = std::function<void()>;

    /* Takes over `comm`, which lasts until `close`. */
    static std::shared_ptr<Communicator> open(tutti_comm *comm, c10::Device device,
                                              ReportedFlag reported,
                                              std::chrono::milliseconds timeout);

    /* At exit: closes every communicator that is still open, after aborting them all if `aborts`.
       Returns the first failure that `close` found. */
    static std::string close_all(bool aborts);

    /* Of the latest communicators that were closed, and then of the open ones. */
    static std::vector<Blame> blames();

    Communicator(tutti_comm *comm, c10::Device device, ReportedFlag reported,
                 std::chrono::milliseconds timeout);

    /* Submits the call's steps and copies on a CUDA stream or, on the host, runs them. */
    void submit(const Call &call, tutti_stream stream);

    /* On the host: queues the call's steps between two tasks, of which `before` may be empty. Later
       collectives follow all three. */
    void enqueue(const Call &call, Task before, Task after);
    /* Whether all of those have run. */
    bool is_idle();

    /* On the host: starts the call's transfers, as tutti_request_start. */
    void start_transfers(const Call &call, void (*done)(void *), void *argument,
                         tutti_request **request);

    std::chrono::milliseconds timeout() const {
        return timeout_;
    }
    void set_timeout(std::chrono::milliseconds timeout);
    /* All calls have at least this timeout while the result lasts, which must not outlast this
       object. It is null if they have that anyway. */
    std::shared_ptr<void> extend_timeout(std::chrono::milliseconds least);

    c10::Stream gpu_stream(Queue queue);

    /* The communicator's failure, or null. */
    std::exception_ptr failure();
    void raise_failure();
    /* A queued collective on the host has failed. `close` returns that, unless it has been
       reported. */
    void mark_failed_call();
    /* The failure has reached the script in another way, such as a future. */
    void mark_reported();

    /* Whether this process is a fork of the one that opened it. Then it has none of its threads,
       and its locks may be held for good. */
    bool is_inherited() const;

    void abort();

    /* Waits for the queued calls, and returns their failure if it has not been reported, or else
       "". Without `can_report`, other groups with an unreported failure keep their streams
       blocked. */
    std::string close(bool can_report = true);

    /* In shrink.cpp. */
    std::optional<Blame> blame();
    void set_global_ranks(std::vector<uint64_t> ranks);
    /* Collective over the survivors. The successor has a flag of its own. */
    std::shared_ptr<Communicator> shrink(const std::vector<int> &exclude);
    /* The two sides of a grow, as in bootstrap.hpp. `wait` bounds the wait for the other side. */
    std::shared_ptr<Communicator> grow(const std::string &id, int size,
                                       std::chrono::milliseconds wait);
    static std::shared_ptr<Communicator> join(const std::string &id, int rank, int size,
                                              std::chrono::milliseconds wait,
                                              std::chrono::milliseconds timeout);
    /* Collective, on the host. */
    std::vector<std::string> allgather(const std::string &mine);

    const ReportedFlag &reported() const {
        return reported_;
    }

    const int rank;
    const c10::Device device;
    Callbacks callbacks;

  private:
    void check_submitted(tutti_status status);
    void check_open() const;
    void apply_timeout();
    void retain_host_stream();
    void release_host_stream();
    void queue_last_task(Task after);
    void abort_if_blocked();
    bool holds_a_stream();
    bool may_be_behind_a_hold();
    /* These return a failure as `close` does. The first two unblock the streams of failed
       communicators. */
    std::string release_streams();
    std::string release_failed_streams(bool can_report);
    std::string end_communicator(bool can_report);

    const ReportedFlag reported_;
    const unsigned generation_;
    std::atomic<bool> is_closed_ = false, has_failed_host_call_ = false;

    /* For the next member, and for using the rank. */
    std::timed_mutex submit_mutex_;
    std::map<Queue, c10::Stream> gpu_streams_;

    /* For the next four. The stream comes from the process's pool, and only while it has users. */
    std::mutex host_stream_mutex_;
    tutti_stream host_stream_ = nullptr;
    int host_stream_users_ = 0, queued_calls_ = 0;
    std::condition_variable became_idle_;

    std::shared_timed_mutex start_mutex_; /* shared while transfers start */

    std::mutex status_mutex_; /* never held for long */
    tutti_comm *comm_;
    std::exception_ptr failure_;
    bool is_aborted_ = false;
    std::vector<uint64_t> global_ranks_;
    std::atomic<std::chrono::milliseconds> timeout_;
    std::multiset<std::chrono::milliseconds> extensions_;
};

} // namespace tutti
