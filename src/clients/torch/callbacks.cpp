/* Runs jobs in order, on as many threads as block. */
#include "callbacks.hpp"

#include "deadline.hpp"

namespace tutti {
namespace {

/* It only saves threads in a burst of short jobs. No order depends on it. */
constexpr std::chrono::milliseconds long_job{5};

} // namespace

thread_local const Callbacks::Job *Callbacks::running_here_ = nullptr;

void Callbacks::start_thread() {
    threads_.emplace_back(&Callbacks::serve, this);
    idle_++;
}

void Callbacks::open() {
    if (is_open_)
        return;
    std::lock_guard lock(mutex_);
    if (threads_.empty())
        start_thread();
    is_open_ = true;
}

/* Sees to it that a thread looks at the first job, and unlocks. If there is no thread to be had,
   the job waits for one that returns. */
void Callbacks::alert_a_thread(std::unique_lock<std::mutex> &lock) {
    bool is_needed = !jobs_.empty() && !(latest_ && watching_ > 0);
    try {
        if (is_needed && idle_ == 0)
            start_thread();
    } catch (const std::system_error &) {
        is_needed = false;
    }
    lock.unlock();
    if (is_needed)
        has_jobs_.notify_one();
}

void Callbacks::add(Kind kind, std::function<void()> job) {
    std::unique_lock lock(mutex_);
    jobs_.push_back({kind, ++added_, std::move(job), this});
    if (jobs_.size() == 1)
        alert_a_thread(lock);
}

bool Callbacks::await_job(std::unique_lock<std::mutex> &lock) {
    for (;;) {
        if (jobs_.empty() && is_closing_)
            return false;
        if (jobs_.empty()) {
            has_jobs_.wait(lock);
            continue;
        }
        if (!latest_ || std::chrono::steady_clock::now() >= latest_start_ + long_job)
            return true;
        watching_++;
        has_jobs_.wait_until(lock, latest_start_ + long_job);
        watching_--;
    }
}

void Callbacks::serve() {
    for (std::unique_lock lock(mutex_); await_job(lock); idle_++) {
        Job job = std::move(jobs_.front());
        jobs_.pop_front();
        running_[job.kind].insert(latest_ = job.number);
        latest_start_ = std::chrono::steady_clock::now();
        idle_--;
        alert_a_thread(lock);
        running_here_ = &job;
        std::exchange(job.run, nullptr)();
        running_here_ = nullptr;
        lock.lock();
        running_[job.kind].erase(job.number);
        latest_ = latest_ == job.number ? 0 : latest_;
        has_returned_.notify_all();
    }
    idle_--;
}

void Callbacks::close() {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    has_jobs_.notify_all();
    while (!threads_.empty()) {
        std::thread thread = std::move(threads_.back());
        threads_.pop_back();
        lock.unlock();
        thread.join();
        lock.lock();
    }
}

bool Callbacks::is_in_job() {
    return running_here_;
}

bool Callbacks::has_turn(const Job &job) const {
    return *running_[job.kind].begin() == job.number;
}

void Callbacks::await_turn() {
    if (const Job *job = running_here_) {
        Callbacks &owner = *job->owner;
        std::unique_lock lock(owner.mutex_);
        Deadline(owner.timeout_).wait(owner.has_returned_, lock, [&] {
            return owner.has_turn(*job);
        });
    }
}

bool Callbacks::is_out_of_turn() {
    const Job *job = running_here_;
    if (!job)
        return false;
    std::lock_guard lock(job->owner->mutex_);
    return !job->owner->has_turn(*job);
}

} // namespace tutti
