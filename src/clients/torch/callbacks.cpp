/* Runs jobs in order, and starts another thread whenever one blocks. */
#include "callbacks.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include <pthread.h>

#include "deadline.hpp"

namespace tutti {

struct Callbacks::Job {
    Kind kind;
    uint64_t number;
    std::function<void()> run;
    Callbacks *owner;

    bool is_first() const {
        return *owner->unfinished_[kind].begin() == number;
    }
};

struct Callbacks::Pool {
    /* It only saves threads in a burst of short jobs. No order depends on it. */
    static constexpr std::chrono::milliseconds long_job{5};
    static constexpr int max_idle_threads = 2;

    std::mutex mutex;
    std::condition_variable has_jobs, has_returned;
    std::deque<Job> jobs;
    uint64_t added = 0, latest = 0; /* the latest to start, until it returns */
    std::chrono::steady_clock::time_point latest_start;
    int idle = 0, watching = 0; /* the second are idle until the latest job has become long */
    bool is_open = false;

    void start_thread() {
        std::thread(&Pool::serve, this).detach();
        idle++;
    }

    /* Ensures that a thread looks at the first job, and unlocks. If no thread can be started, the
       job waits for one that returns. */
    void wake_a_thread(std::unique_lock<std::mutex> &lock) {
        bool is_needed = !jobs.empty() && !(latest && watching > 0);
        try {
            if (is_needed && idle == 0)
                start_thread();
        } catch (const std::system_error &) {
            is_needed = false;
        }
        lock.unlock();
        if (is_needed)
            has_jobs.notify_one();
    }

    /* False if this thread is no longer needed. */
    bool await_job(std::unique_lock<std::mutex> &lock) {
        for (;;) {
            if (jobs.empty() && idle > max_idle_threads)
                return false;
            if (jobs.empty()) {
                has_jobs.wait(lock);
                continue;
            }
            if (!latest || std::chrono::steady_clock::now() >= latest_start + long_job)
                return true;
            watching++;
            has_jobs.wait_until(lock, latest_start + long_job);
            watching--;
        }
    }

    void serve() {
        std::unique_lock lock(mutex);
        for (; await_job(lock); idle++) {
            Job job = std::move(jobs.front());
            jobs.pop_front();
            latest = job.number;
            latest_start = std::chrono::steady_clock::now();
            idle--;
            wake_a_thread(lock);
            running_here_ = &job;
            std::exchange(job.run, nullptr)();
            running_here_ = nullptr;
            lock.lock();
            job.owner->unfinished_[job.kind].erase(job.number);
            latest = latest == job.number ? 0 : latest;
            has_returned.notify_all();
        }
        idle--;
    }
};

/* Never destroyed, since its threads outlive the statics. A forked child starts a new one. */
Callbacks::Pool *Callbacks::pool_ = new Pool;
const int Callbacks::renews_pool_ = pthread_atfork(nullptr, nullptr, [] { pool_ = new Pool; });

thread_local const Callbacks::Job *Callbacks::running_here_ = nullptr;

void Callbacks::open() {
    std::lock_guard lock(pool_->mutex);
    if (!pool_->is_open)
        pool_->start_thread();
    pool_->is_open = true;
}

void Callbacks::add(Kind kind, std::function<void()> job) {
    std::unique_lock lock(pool_->mutex);
    unfinished_[kind].insert(++pool_->added);
    pool_->jobs.push_back({kind, pool_->added, std::move(job), this});
    if (pool_->jobs.size() == 1)
        pool_->wake_a_thread(lock);
}

void Callbacks::close() {
    std::unique_lock lock(pool_->mutex);
    pool_->has_returned.wait(lock, [&] {
        return unfinished_[of_collectives].empty() && unfinished_[of_transfers].empty();
    });
}

bool Callbacks::is_in_job() {
    return running_here_;
}

void Callbacks::await_earlier() {
    if (const Job *job = running_here_) {
        std::unique_lock lock(pool_->mutex);
        Deadline(*job->owner->timeout_).wait(pool_->has_returned, lock, [&] {
            return job->is_first();
        });
    }
}

bool Callbacks::is_out_of_order() {
    if (!running_here_)
        return false;
    std::lock_guard lock(pool_->mutex);
    return !running_here_->is_first();
}

} // namespace tutti
