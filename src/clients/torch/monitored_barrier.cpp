/* A barrier in which rank 0 hears from each rank, and so can name those that are late. Scripts
   match on the words of Gloo's errors, so these keep them. */
#include "backend.hpp"
#include "deadline.hpp"
#include "error.hpp"

namespace tutti {
namespace {

/* The ranks whose works have not ended well within the timeout. `reason` gets any failure. */
std::vector<int> late_ranks(std::map<int, c10::intrusive_ptr<Work>> works,
                            std::chrono::milliseconds timeout, std::string &reason) {
    auto has_come = [&](const auto &entry) {
        try {
            return entry.second->isCompleted();
        } catch (const c10::Error &error) {
            reason = c10::str(": ", error.what_without_backtrace());
            return false;
        }
    };
    for (Deadline deadline(timeout);; std::this_thread::sleep_for(deadline.pause())) {
        std::erase_if(works, has_come);
        if (works.empty() || !reason.empty() || deadline.has_passed())
            break;
    }
    std::vector<int> late;
    for (const auto &[rank, work] : works)
        late.push_back(rank);
    return late;
}

} // namespace

c10::intrusive_ptr<Work> Backend::signal(Queue queue) {
    Call call(at::kCPU);
    call.queue = queue;
    call.transfers.push_back(
        {nullptr, 0, TUTTI_U8, queue.peer, barrier_tag, queue.kind == Queue::sends});
    auto work = c10::make_intrusive<Work>(rank_, c10d::OpType::BARRIER, nullptr);
    launch(*work, std::move(call));
    return work;
}

/* Gives what went wrong, or "". */
std::string Backend::monitor_ranks(std::chrono::milliseconds timeout, bool names_all) {
    if (timeout.count() == 0)
        return "Rank 0 timed out in monitoredBarrier after 0 ms";
    std::map<int, c10::intrusive_ptr<Work>> works;
    for (int rank = 1; rank < size_; rank++)
        works[rank] = signal({Queue::receives, rank});
    std::string reason;
    if (std::vector<int> late = late_ranks(works, timeout, reason); !late.empty()) {
        late.resize(names_all ? late.size() : 1);
        return c10::str(names_all ? "Ranks " : "Rank ", c10::Join(", ", late),
                        " failed to pass monitoredBarrier in ", timeout.count(), " ms", reason);
    }
    for (auto &[rank, work] : works)
        work = signal({Queue::sends, rank});
    for (auto &[rank, work] : works)
        work->wait(kNoTimeout);
    return "";
}

/* Rank 0 may itself come as late as the group allows. */
std::string Backend::report_to_monitor(std::chrono::milliseconds timeout) try {
    signal({Queue::sends, 0});
    signal({Queue::receives, 0})->wait(timeout + host_->timeout());
    return "";
} catch (const c10::Error &error) {
    return c10::str("Rank ", rank_,
                    " successfully reached monitoredBarrier, but received errors while waiting for "
                    "send/recv from rank 0, whose error names the late rank: ",
                    error.what_without_backtrace());
}

/* The abort ends the others' waits, and keeps a late signal from the next barrier. */
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool names_all) {
    host_->raise_failure();
    std::chrono::milliseconds timeout =
        options.timeout.count() < 0 ? host_->timeout() : std::min(options.timeout, no_limit);
    std::string failure =
        rank_ == 0 ? monitor_ranks(timeout, names_all) : report_to_monitor(timeout);
    if (failure.empty())
        return;
    abort();
    C10_THROW_ERROR(DistBackendError, failure);
}

} // namespace tutti
