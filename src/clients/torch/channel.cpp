/* Submits calls one thread at a time, and ends communicators in good order. */
#include "channel.hpp"

#include <algorithm>
#include <pthread.h>

#include <c10/core/impl/VirtualGuardImpl.h>

#include <tutti/failure.h>

#include "error.hpp"

namespace tutti {
namespace {

/* At exit, for a daemon thread that is still blocked in a call. */
constexpr std::chrono::seconds exit_grace{10};

struct OpenChannels {
    std::mutex mutex;
    std::vector<std::shared_ptr<Channel>> all;
};

/* Never destroyed, since threads may outlive the statics. */
OpenChannels *open_channels = new OpenChannels;
unsigned generation = 0;

/* A forked child has no right to leave in its parent's name. */
void forget_channels() {
    open_channels = new OpenChannels;
    generation++;
}

std::vector<std::shared_ptr<Channel>> list_open_channels() {
    std::lock_guard lock(open_channels->mutex);
    return open_channels->all;
}

[[maybe_unused]] const int watches_forks = pthread_atfork(nullptr, nullptr, forget_channels);

} // namespace

std::shared_ptr<Channel> Channel::open(tutti_comm *comm, c10::Device device, Told told,
                                       std::chrono::milliseconds timeout) {
    auto channel = std::make_shared<Channel>(comm, device, std::move(told), timeout);
    std::lock_guard lock(open_channels->mutex);
    open_channels->all.push_back(channel);
    return channel;
}

Channel::Channel(tutti_comm *comm, c10::Device device, Told told, std::chrono::milliseconds timeout)
    : device(device), callbacks(timeout), told_(std::move(told)), generation_(generation),
      comm_(comm) {}

bool Channel::is_inherited() const {
    return generation_ != generation;
}

void Channel::check_open() const {
    if (is_closed_)
        raise_error(TUTTI_ERR_USAGE, "the process group has been destroyed");
}

void Channel::check_submitted(tutti_status status) {
    if (tutti_status_is_fatal(status))
        *told_ = true;
    check(status);
}

/* The library orders collectives across streams, and the fences put the copies in that order. */
void Channel::submit(const Call &call, tutti_stream stream) {
    std::lock_guard lock(submitting_);
    check_open();
    if (!call.of_collectives.in.empty())
        check_submitted(tutti_comm_fence(comm_, stream));
    call.of_collectives.copy_in();
    check_submitted(call.submit(comm_, stream));
    call.of_collectives.copy_out();
    if (!call.of_collectives.out.empty() && !device.is_cpu())
        check_submitted(tutti_comm_fence(comm_, stream));
}

void Channel::run_on_lane(Task task) {
    auto run = [](void *queued) { (*std::unique_ptr<Task>(static_cast<Task *>(queued)))(); };
    auto *queued = new Task(std::move(task));
    if (tutti_stream_call(host_, host_lane_, run, queued) != TUTTI_OK) {
        tutti_stream_synchronize(host_, host_lane_);
        run(queued);
    }
}

void Channel::queue(const Call &call, Task before, Task after) {
    std::lock_guard lock(submitting_);
    check_open();
    callbacks.open();
    if (!host_)
        check(tutti_device_open(TUTTI_HOST, &host_));
    if (!host_lane_)
        check(tutti_stream_create(host_, &host_lane_));
    if (before)
        run_on_lane(std::move(before));
    check_submitted(call.submit(comm_, host_lane_));
    run_on_lane(std::move(after));
    tutti_comm_fence(comm_, host_lane_); /* it fails only with the communicator, as `after` sees */
}

bool Channel::is_idle() {
    std::lock_guard lock(submitting_);
    return is_closed_ || !host_lane_ || tutti_stream_query(host_, host_lane_) == TUTTI_OK;
}

void Channel::start_transfers(const Call &call, void (*done)(void *), void *argument,
                              tutti_request **request) {
    std::shared_lock lock(starting_);
    check_open();
    callbacks.open();
    check_submitted(tutti_request_start(comm_, call.transfers.data(), call.transfers.size(), done,
                                        argument, request));
}

/* High priority, so that communication gets its blocks ahead of queued computing. */
c10::Stream Channel::gpu_stream(Lane lane) {
    std::lock_guard lock(submitting_);
    auto found = gpu_streams_.find(lane);
    if (found != gpu_streams_.end())
        return found->second;
    c10::impl::VirtualGuardImpl cuda(device.type());
    return gpu_streams_.emplace(lane, cuda.getStreamFromGlobalPool(device, true)).first->second;
}

std::exception_ptr Channel::failure() {
    if (is_inherited())
        return error_of(TUTTI_ERR_USAGE, "a forked process cannot use its parent's process group");
    std::lock_guard lock(asking_);
    if (tutti_status status = comm_ && !failure_ ? tutti_comm_status(comm_) : TUTTI_OK)
        failure_ = error_of(status, tutti_last_error());
    return failure_;
}

void Channel::raise_failure() {
    if (std::exception_ptr error = failure()) {
        *told_ = true;
        std::rethrow_exception(error);
    }
}

void Channel::note_failed_call() {
    has_failed_on_lane_ = true;
}

void Channel::note_told() {
    *told_ = true;
}

void Channel::abort() {
    if (is_inherited())
        return;
    std::lock_guard lock(asking_);
    tutti_comm_abort(comm_);
    is_aborted_ = true;
}

/* A peer that went while no call needed it has spoiled nothing. Such a group keeps its hold, since
   a graph may yet replay its calls. */
std::string Channel::release_streams() {
    std::lock_guard lock(asking_);
    tutti_status status = comm_ ? tutti_comm_status(comm_) : TUTTI_OK;
    if (status == TUTTI_OK)
        return "";
    std::string reason = describe_error(status, tutti_last_error());
    if ((status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_ABORTED) &&
        tutti_comm_is_idle(comm_) && !tutti_comm_has_failed_call(comm_))
        return "";
    tutti_comm_abort(comm_);
    is_aborted_ = true;
    return told_->exchange(true) ? "" : reason;
}

/* Destroying waits for the calls, which may be queued behind those of another failed group. */
std::string Channel::release_failed_streams(bool can_tell) {
    std::string untold = release_streams();
    for (const auto &other : list_open_channels())
        if (other.get() != this && other->device == device && (can_tell || *other->told_))
            if (std::string found = other->release_streams(); untold.empty())
                untold = found;
    return untold;
}

/* Such calls would wait until the hold fails the GPU's context, or else pass on its garbage. */
bool Channel::may_be_behind_a_hold() {
    auto holds_here = [&](const auto &other) {
        return other.get() != this && other->device == device && other->holds_a_stream();
    };
    return std::ranges::any_of(list_open_channels(), holds_here) && !tutti_comm_is_idle(comm_);
}

std::string Channel::end_communicator(bool can_tell) {
    if (std::lock_guard lock(submitting_); is_closed_.exchange(true))
        return "";
    std::unique_lock(starting_).unlock();
    if (can_tell && may_be_behind_a_hold())
        abort();
    tutti_comm_wait(comm_);
    std::string untold = failure() && !device.is_cpu() ? release_failed_streams(can_tell) : "";
    if (host_) {
        tutti_stream_destroy(host_, host_lane_);
        tutti_device_close(host_);
    }
    std::unique_lock lock(asking_);
    if (tutti_status status = has_failed_on_lane_ ? tutti_comm_status(comm_) : TUTTI_OK)
        untold = told_->exchange(true) ? "" : describe_error(status, tutti_last_error());
    tutti_comm *comm = std::exchange(comm_, nullptr);
    lock.unlock();
    tutti_comm_destroy(comm);
    return untold;
}

/* The callbacks end last, since destroying the communicator ends its requests. One of them cannot
   wait for that, and leaves it to the next `close`. */
std::string Channel::close(bool can_tell) {
    if (is_inherited())
        return "";
    std::string untold = end_communicator(can_tell);
    if (Callbacks::is_in_job())
        return untold;
    callbacks.close();
    std::lock_guard listing(open_channels->mutex);
    std::erase_if(open_channels->all, [&](const auto &open) { return open.get() == this; });
    return untold;
}

void Channel::abort_if_blocked() {
    if (!std::unique_lock(submitting_, exit_grace) || !std::unique_lock(starting_, exit_grace))
        abort();
}

/* Or will, once a call that is still queued has its turn. */
bool Channel::holds_a_stream() {
    bool has_failed = !device.is_cpu() && failure();
    std::lock_guard lock(asking_);
    return !is_aborted_ &&
           ((has_failed && !tutti_comm_is_idle(comm_)) || tutti_comm_has_failed_call(comm_));
}

/* Healthy groups are aborted first, since they would pass on a released stream's garbage. Failed
   ones are closed first, since they have the reason. */
std::string Channel::close_all(bool aborts) {
    std::vector<std::shared_ptr<Channel>> channels = list_open_channels();
    auto failed = std::stable_partition(channels.begin(), channels.end(),
                                        [](const auto &each) { return !each->failure(); });
    bool is_held = std::ranges::any_of(channels, &Channel::holds_a_stream);
    for (const auto &channel : channels)
        if (aborts || (is_held && !channel->device.is_cpu()))
            channel->abort();
        else
            channel->abort_if_blocked();
    std::rotate(channels.begin(), failed, channels.end());
    std::string untold;
    for (const auto &channel : channels)
        if (std::string found = channel->close(); untold.empty())
            untold = found;
    return untold;
}

} // namespace tutti
