/* Completes a group's futures on the host, and so runs their callbacks, on threads that all groups
   share.

   A callback may wait for another future, which its own thread could then never complete. So when a
   job takes long, another thread starts the next. That future's waiters wake at once, but its
   callbacks wait for the group's earlier ones: they may start collectives, whose order must be the
   same on all ranks. */
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <set>

namespace tutti {

class Callbacks {
  public:
    /* Jobs are ordered only against those of their own kind. */
    enum Kind { of_collectives, of_transfers };

    explicit Callbacks(const std::atomic<std::chrono::milliseconds> *timeout) : timeout_(timeout) {}

    /* Before the first `add`. It throws if no thread can be started. */
    static void open();
    void add(Kind kind, std::function<void()> job);
    /* Waits for this group's jobs. */
    void close();

    static bool is_in_job();
    /* In a job: waits until the earlier ones have returned, for the group's timeout at most. */
    static void await_earlier();
    /* Whether that wait has timed out for this thread's job, and an earlier one still runs. */
    static bool is_out_of_order();

  private:
    struct Job;
    struct Pool;

    static Pool *pool_;
    static thread_local const Job *running_here_;
    static const int renews_pool_;

    const std::atomic<std::chrono::milliseconds> *const timeout_; /* the group's */
    std::set<uint64_t> unfinished_[2]; /* the jobs' numbers, by kind; under the pool's mutex */
};

} // namespace tutti
