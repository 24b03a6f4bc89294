/* Submits calls one thread at a time, and ends communicators in good order. */
#include "channel.hpp"

#include <future>
#include <unistd.h>

#include <c10/core/impl/VirtualGuardImpl.h>

#include "error.hpp"

namespace tutti {
namespace {

struct OpenChannels {
    std::mutex mutex;
    std::vector<std::shared_ptr<Channel>> all;
};

/* Never destroyed, since threads may outlive the statics. */
OpenChannels &open_channels() {
    static auto *channels = new OpenChannels;
    return *channels;
}

thread_local bool serves_callbacks = false;

} // namespace

std::shared_ptr<Channel> Channel::open(tutti_comm *comm, c10::Device device, Told told) {
    auto channel = std::make_shared<Channel>(comm, device, std::move(told));
    std::lock_guard lock(open_channels().mutex);
    open_channels().all.push_back(channel);
    return channel;
}

Channel::Channel(tutti_comm *comm, c10::Device device, Told told)
    : device(device), told_(std::move(told)), process_(getpid()), comm_(comm) {}

bool Channel::is_calling_back() {
    return serves_callbacks;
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

void Channel::submit(const Call &call, tutti_stream stream) {
    std::lock_guard lock(submitting_);
    check_open();
    check_submitted(call.submit(comm_, stream));
}

tutti_stream Channel::host_stream(Lane lane) {
    if (!host_)
        check(tutti_device_open(TUTTI_HOST, &host_));
    if (!callbacks_) {
        check(tutti_stream_create(host_, &callbacks_));
        call_back([](void *) { serves_callbacks = true; }, nullptr);
    }
    tutti_stream &stream = host_streams_[lane];
    if (!stream)
        check(tutti_stream_create(host_, &stream));
    return stream;
}

void Channel::queue(const Call &call, void (*done)(void *), void *argument) {
    std::lock_guard lock(submitting_);
    check_open();
    tutti_stream stream = host_stream(call.lane);
    check_submitted(call.submit(comm_, stream));
    if (tutti_stream_call(host_, stream, done, argument) != TUTTI_OK) {
        tutti_stream_synchronize(host_, stream);
        done(argument);
    }
}

void Channel::call_back(void (*function)(void *), void *argument) {
    if (tutti_stream_call(host_, callbacks_, function, argument) != TUTTI_OK)
        function(argument);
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
    std::lock_guard lock(asking_);
    try {
        if (comm_ && !failure_)
            check(tutti_comm_status(comm_));
    } catch (...) {
        failure_ = std::current_exception();
    }
    return failure_;
}

void Channel::raise_failure() {
    if (std::exception_ptr error = failure()) {
        *told_ = true;
        std::rethrow_exception(error);
    }
}

void Channel::abort() {
    std::lock_guard lock(asking_);
    if (comm_)
        tutti_comm_abort(comm_);
}

/* A forked child has neither the threads nor the right to leave in its parent's name. */
std::string Channel::close() {
    if (getpid() != process_)
        return "";
    if (std::lock_guard lock(submitting_); std::exchange(is_closed_, true))
        return "";
    tutti_status status = tutti_comm_wait(comm_);
    std::string untold;
    if (status != TUTTI_OK && !device.is_cpu() && !told_->exchange(true))
        untold = describe_error(status, tutti_last_error());
    failure();
    if (host_) {
        for (const auto &[lane, stream] : host_streams_)
            tutti_stream_destroy(host_, stream);
        tutti_stream_destroy(host_, callbacks_);
        tutti_device_close(host_);
    }
    std::unique_lock lock(asking_);
    tutti_comm *comm = std::exchange(comm_, nullptr);
    lock.unlock();
    tutti_comm_destroy(comm);
    std::lock_guard listing(open_channels().mutex);
    std::erase_if(open_channels().all, [&](const auto &open) { return open.get() == this; });
    return untold;
}

std::string Channel::close_all(std::chrono::milliseconds grace) {
    std::unique_lock lock(open_channels().mutex);
    std::vector<std::shared_ptr<Channel>> channels = open_channels().all;
    lock.unlock();
    std::erase_if(channels, [](const auto &channel) { return channel->process_ != getpid(); });
    if (channels.empty())
        return "";
    std::promise<void> closed;
    std::thread timer([&, done = closed.get_future()] {
        if (done.wait_for(grace) == std::future_status::timeout)
            for (const auto &channel : channels)
                channel->abort();
    });
    std::string untold;
    for (const auto &channel : channels)
        if (std::string found = channel->close(); untold.empty())
            untold = found;
    closed.set_value();
    timer.join();
    return untold;
}

} // namespace tutti
