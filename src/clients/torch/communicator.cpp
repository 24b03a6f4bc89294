/* Submits calls one thread at a time, and ends communicators in good order. */
#include "communicator.hpp"

#include <algorithm>
#include <deque>
#include <pthread.h>

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <tutti/failure.h>

#include "clients/common/failure.h"
#include "error.hpp"
#include "host_streams.hpp"

namespace tutti {
namespace {

/* At exit, for a daemon thread that is still blocked in a call. */
constexpr std::chrono::seconds exit_grace{10};

struct OpenCommunicators {
    std::mutex mutex;
    std::vector<std::shared_ptr<Communicator>> all;
    std::deque<Blame> blames; /* of those that have been closed, for exceptions that outlast them */
};

/* Never destroyed, since threads may outlive the statics. */
OpenCommunicators *open_communicators = new OpenCommunicators;
unsigned generation = 0;

/* A forked child must not close its parent's communicators. */
void forget_communicators() {
    open_communicators = new OpenCommunicators;
    generation++;
}

std::vector<std::shared_ptr<Communicator>> list_open_communicators() {
    std::lock_guard lock(open_communicators->mutex);
    return open_communicators->all;
}

void keep_blame(Blame blame) {
    constexpr size_t most = 256;
    std::lock_guard lock(open_communicators->mutex);
    open_communicators->blames.push_back(std::move(blame));
    if (open_communicators->blames.size() > most)
        open_communicators->blames.pop_front();
}

[[maybe_unused]] const int watches_forks = pthread_atfork(nullptr, nullptr, forget_communicators);

} // namespace

std::shared_ptr<Communicator> Communicator::open(tutti_comm *comm, c10::Device device,
                                                 ReportedFlag reported,
                                                 std::chrono::milliseconds timeout) {
    auto communicator = std::make_shared<Communicator>(comm, device, std::move(reported), timeout);
    std::lock_guard lock(open_communicators->mutex);
    open_communicators->all.push_back(communicator);
    return communicator;
}

std::vector<Blame> Communicator::blames() {
    std::unique_lock lock(open_communicators->mutex);
    std::vector<Blame> all(open_communicators->blames.begin(), open_communicators->blames.end());
    lock.unlock();
    for (const auto &communicator : list_open_communicators())
        if (std::optional<Blame> blame = communicator->blame())
            all.push_back(std::move(*blame));
    return all;
}

Communicator::Communicator(tutti_comm *comm, c10::Device device, ReportedFlag reported,
                           std::chrono::milliseconds timeout)
    : rank(tutti_comm_rank(comm)), device(device), callbacks(&timeout_),
      reported_(std::move(reported)), generation_(generation), comm_(comm) {
    set_timeout(timeout);
}

/* Under `status_mutex_`. */
void Communicator::apply_timeout() {
    std::chrono::milliseconds longest = timeout_;
    if (!extensions_.empty())
        longest = std::max(longest, *extensions_.rbegin());
    if (comm_)
        tutti_comm_set_timeout(comm_, longest.count());
}

void Communicator::set_timeout(std::chrono::milliseconds timeout) {
    if (is_inherited())
        raise_failure();
    std::lock_guard lock(status_mutex_);
    timeout_ = timeout;
    apply_timeout();
}

std::shared_ptr<void> Communicator::extend_timeout(std::chrono::milliseconds least) {
    if (least <= timeout())
        return nullptr;
    std::unique_lock lock(status_mutex_);
    auto extension = extensions_.insert(least);
    apply_timeout();
    lock.unlock();
    return {this, [extension](Communicator *self) {
                if (self->is_inherited())
                    return;
                std::lock_guard ended(self->status_mutex_);
                self->extensions_.erase(extension);
                self->apply_timeout();
            }};
}

bool Communicator::is_inherited() const {
    return generation_ != generation;
}

void Communicator::check_open() const {
    if (is_closed_)
        raise_error(TUTTI_ERR_USAGE, "the process group has been destroyed");
}

void Communicator::check_submitted(tutti_status status) {
    if (tutti_status_is_fatal(status))
        *reported_ = true;
    check(status);
}

/* The library orders collectives across streams, and the fences put the copies in that order. */
void Communicator::submit(const Call &call, tutti_stream stream) {
    std::lock_guard lock(submit_mutex_);
    check_open();
    if (call.of_collectives.has_input())
        check_submitted(tutti_comm_fence(comm_, stream));
    call.of_collectives.copy_in();
    check_submitted(call.submit(comm_, stream));
    call.of_collectives.copy_out();
    if (!call.of_collectives.out.empty() && !device.is_cpu())
        check_submitted(tutti_comm_fence(comm_, stream));
}

void Communicator::retain_host_stream() {
    std::lock_guard lock(host_stream_mutex_);
    if (host_stream_users_ == 0)
        host_stream_ = take_host_stream();
    host_stream_users_++;
}

void Communicator::release_host_stream() {
    std::unique_lock lock(host_stream_mutex_);
    tutti_stream unused = --host_stream_users_ == 0 ? host_stream_ : nullptr;
    lock.unlock();
    if (unused)
        return_host_stream(unused);
}

/* The stream is released before `after` wakes the caller, so that its next call finds it free. */
void Communicator::queue_last_task(Task after) {
    std::unique_lock lock(host_stream_mutex_);
    host_stream_users_++;
    queued_calls_++;
    lock.unlock();
    run_on_host_stream(host_stream_, [this, after = std::move(after)] {
        release_host_stream();
        if (after)
            after();
        std::lock_guard finished(host_stream_mutex_);
        if (--queued_calls_ == 0)
            became_idle_.notify_all();
    });
}

/* The last call may have had another stream, so fences keep the tasks in order. They fail only with
   the communicator, as `after` then sees. */
void Communicator::enqueue(const Call &call, Task before, Task after) {
    std::lock_guard lock(submit_mutex_);
    check_open();
    Callbacks::open();
    retain_host_stream();
    auto release = c10::make_scope_exit([this] { release_host_stream(); });
    tutti_comm_fence(comm_, host_stream_);
    if (before)
        run_on_host_stream(host_stream_, std::move(before));
    try {
        check_submitted(call.submit(comm_, host_stream_));
    } catch (...) {
        queue_last_task(nullptr);
        throw;
    }
    queue_last_task(std::move(after));
    tutti_comm_fence(comm_, host_stream_);
}

bool Communicator::is_idle() {
    std::lock_guard lock(host_stream_mutex_);
    return is_closed_ || queued_calls_ == 0;
}

void Communicator::start_transfers(const Call &call, void (*done)(void *), void *argument,
                                   tutti_request **request) {
    std::shared_lock lock(start_mutex_);
    check_open();
    Callbacks::open();
    check_submitted(tutti_request_start(comm_, call.transfers.data(), call.transfers.size(), done,
                                        argument, request));
}

/* High priority, so that communication gets its blocks ahead of queued computing. */
c10::Stream Communicator::gpu_stream(Queue queue) {
    std::lock_guard lock(submit_mutex_);
    auto found = gpu_streams_.find(queue);
    if (found != gpu_streams_.end())
        return found->second;
    c10::impl::VirtualGuardImpl cuda(device.type());
    return gpu_streams_.emplace(queue, cuda.getStreamFromGlobalPool(device, true)).first->second;
}

std::exception_ptr Communicator::failure() {
    if (is_inherited())
        return error_of(TUTTI_ERR_USAGE, "a forked process cannot use its parent's process group");
    std::lock_guard lock(status_mutex_);
    if (tutti_status status = comm_ && !failure_ ? tutti_comm_status(comm_) : TUTTI_OK)
        failure_ = error_of(status, tutti_last_error());
    return failure_;
}

void Communicator::raise_failure() {
    if (std::exception_ptr error = failure()) {
        *reported_ = true;
        std::rethrow_exception(error);
    }
}

void Communicator::mark_failed_call() {
    has_failed_host_call_ = true;
}

void Communicator::mark_reported() {
    *reported_ = true;
}

void Communicator::abort() {
    if (is_inherited())
        return;
    std::lock_guard lock(status_mutex_);
    tutti_comm_abort(comm_);
    is_aborted_ = true;
}

/* After a harmless failure it does not abort: a graph may yet replay its calls, which must then
   block their stream. */
std::string Communicator::release_streams() {
    std::lock_guard lock(status_mutex_);
    tutti_status status = comm_ ? tutti_comm_status(comm_) : TUTTI_OK;
    if (status == TUTTI_OK)
        return "";
    std::string reason = describe_error(status, tutti_last_error());
    if (failure_is_harmless(comm_, status))
        return "";
    tutti_comm_abort(comm_);
    is_aborted_ = true;
    return reported_->exchange(true) ? "" : reason;
}

/* Destroying waits for the calls, which may be queued behind those of another failed group. */
std::string Communicator::release_failed_streams(bool can_report) {
    std::string unreported = release_streams();
    for (const auto &other : list_open_communicators())
        if (other.get() != this && other->device == device && (can_report || *other->reported_))
            if (std::string found = other->release_streams(); unreported.empty())
                unreported = found;
    return unreported;
}

/* Whether its calls may be queued behind another group's failed call. They would wait until that
   fails the GPU's context, or else pass on its garbage. */
bool Communicator::may_be_behind_a_hold() {
    auto holds_here = [&](const auto &other) {
        return other.get() != this && other->device == device && other->holds_a_stream();
    };
    return std::ranges::any_of(list_open_communicators(), holds_here) && !tutti_comm_is_idle(comm_);
}

std::string Communicator::end_communicator(bool can_report) {
    if (std::lock_guard lock(submit_mutex_); is_closed_.exchange(true))
        return "";
    std::unique_lock(start_mutex_).unlock();
    if (can_report && may_be_behind_a_hold())
        abort();
    tutti_comm_wait(comm_);
    std::string unreported =
        failure() && !device.is_cpu() ? release_failed_streams(can_report) : "";
    if (std::unique_lock lock(host_stream_mutex_); queued_calls_ > 0)
        became_idle_.wait(lock, [&] { return queued_calls_ == 0; });
    if (std::optional<Blame> found = blame())
        keep_blame(std::move(*found));
    std::unique_lock lock(status_mutex_);
    if (tutti_status status = has_failed_host_call_ ? tutti_comm_status(comm_) : TUTTI_OK)
        unreported = reported_->exchange(true) ? "" : describe_error(status, tutti_last_error());
    tutti_comm *comm = std::exchange(comm_, nullptr);
    lock.unlock();
    tutti_comm_destroy(comm);
    return unreported;
}

/* The callbacks come last, since destroying the communicator ends its requests. A callback cannot
   wait for itself, so it leaves that to the next `close`. */
std::string Communicator::close(bool can_report) {
    if (is_inherited())
        return "";
    std::string unreported = end_communicator(can_report);
    if (Callbacks::is_in_job())
        return unreported;
    callbacks.close();
    std::lock_guard list_lock(open_communicators->mutex);
    std::erase_if(open_communicators->all, [&](const auto &open) { return open.get() == this; });
    return unreported;
}

void Communicator::abort_if_blocked() {
    if (!std::unique_lock(submit_mutex_, exit_grace) || !std::unique_lock(start_mutex_, exit_grace))
        abort();
}

/* Also true if it will hold one, once a call that is still queued runs. */
bool Communicator::holds_a_stream() {
    bool has_failed = !device.is_cpu() && failure();
    std::lock_guard lock(status_mutex_);
    return !is_aborted_ &&
           ((has_failed && !tutti_comm_is_idle(comm_)) || tutti_comm_has_failed_call(comm_));
}

/* Healthy groups are aborted first, since they would pass on a released stream's garbage. Failed
   ones are closed first, since they have the reason. */
std::string Communicator::close_all(bool aborts) {
    std::vector<std::shared_ptr<Communicator>> communicators = list_open_communicators();
    auto failed = std::stable_partition(communicators.begin(), communicators.end(),
                                        [](const auto &each) { return !each->failure(); });
    bool is_held = std::ranges::any_of(communicators, &Communicator::holds_a_stream);
    for (const auto &communicator : communicators)
        if (aborts || (is_held && !communicator->device.is_cpu()))
            communicator->abort();
        else
            communicator->abort_if_blocked();
    std::rotate(communicators.begin(), failed, communicators.end());
    std::string unreported;
    for (const auto &communicator : communicators)
        if (std::string found = communicator->close(); unreported.empty())
            unreported = found;
    return unreported;
}

} // namespace tutti
