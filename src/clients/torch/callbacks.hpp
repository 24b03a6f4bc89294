/* The threads that complete a group's futures on the host, and so run their callbacks.

   A callback may wait for another future, which its own thread could then never complete. So when a
   job takes long, another thread starts the next. Its future's waiters wake at once, but its
   callbacks wait for their turn: they may start collectives, whose order must be that of all ranks.
 */
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <set>
#include <thread>
#include <vector>

namespace tutti {

class Callbacks {
  public:
    /* Jobs take turns with those of their own kind. */
    enum Kind { of_collectives, of_transfers };

    explicit Callbacks(std::chrono::milliseconds timeout) : timeout_(timeout) {}

    /* Before the first `add`. It throws if there is no thread to be had. */
    void open();
    void add(Kind kind, std::function<void()> job);
    /* Runs the jobs that are left, and ends the threads. */
    void close();

    static bool is_in_job();

    /* In a job: waits until the earlier ones have returned, for the group's timeout at most. */
    static void await_turn();
    /* Whether this thread's job has given that up, and an earlier one still runs. */
    static bool is_out_of_turn();

  private:
    struct Job {
        Kind kind;
        uint64_t number;
        std::function<void()> run;
        Callbacks *owner;
    };

    void serve();
    bool await_job(std::unique_lock<std::mutex> &lock);
    void start_thread();
    void alert_a_thread(std::unique_lock<std::mutex> &lock);
    bool has_turn(const Job &job) const;

    static thread_local const Job *running_here_;

    const std::chrono::milliseconds timeout_;
    std::atomic<bool> is_open_ = false;
    std::mutex mutex_;
    std::condition_variable has_jobs_, has_returned_;
    std::deque<Job> jobs_;
    std::set<uint64_t> running_[2];
    uint64_t added_ = 0, latest_ = 0; /* the latest to start, until it returns */
    std::chrono::steady_clock::time_point latest_start_;
    std::vector<std::thread> threads_;
    int idle_ = 0, watching_ = 0; /* the second are idle until the latest job has become long */
    bool is_closing_ = false;
};

} // namespace tutti
