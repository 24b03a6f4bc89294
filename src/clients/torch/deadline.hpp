/* A timeout that leaves out the time in which the process was suspended. */
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>

namespace tutti {

class Deadline {
  public:
    explicit Deadline(std::chrono::milliseconds timeout) : timeout_(timeout) {}

    /* A suspension shows as a gap between two of these, so ask at least once in each `pause`. */
    bool has_passed() {
        auto now = std::chrono::steady_clock::now();
        waited_ += std::min<std::chrono::nanoseconds>(now - asked_at_, 4 * longest_pause);
        asked_at_ = now;
        return duration_cast<std::chrono::milliseconds>(waited_) >= timeout_;
    }

    /* Between polls. It adds at most an eighth to the wait. */
    std::chrono::nanoseconds pause() const {
        return std::min<std::chrono::nanoseconds>(waited_ / 8, longest_pause);
    }

    /* False if it passes before `holds()`. */
    template <class Condition>
    bool wait(std::condition_variable &changed, std::unique_lock<std::mutex> &lock,
              Condition holds) {
        while (!holds()) {
            if (has_passed())
                return false;
            changed.wait_for(lock,
                             std::min(timeout_ - duration_cast<std::chrono::milliseconds>(waited_),
                                      longest_pause));
        }
        return true;
    }

  private:
    static constexpr std::chrono::milliseconds longest_pause{100};

    const std::chrono::milliseconds timeout_;
    std::chrono::steady_clock::time_point asked_at_ = std::chrono::steady_clock::now();
    std::chrono::nanoseconds waited_{0};
};

} // namespace tutti
