/* Starts a call, orders it against the caller's streams, and reports its end. */
#include "work.hpp"

#include <thread>

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include "error.hpp"

namespace tutti {
namespace {

c10::Stream current_stream(c10::Device device) {
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

} // namespace

Work::Work(int rank, c10d::OpType type, const char *title) : c10d::Work(rank, type, title) {}

/* The allocator would hand the tensors' memory to the origin's next user at once. Telling it of our
   stream delays reuse, so that is left for work that the origin never waited for. */
Work::~Work() {
    if (!gpu_ || is_joined_ || gpu_->stream == gpu_->origin)
        return;
    c10::impl::VirtualGuardImpl cuda(call_.device.type());
    for (const at::Tensor &tensor : call_.held)
        if (!tensor.is_cpu())
            cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), gpu_->stream);
}

void Work::start(std::shared_ptr<Channel> channel, Call call) {
    channel_ = std::move(channel);
    try {
        channel_->raise_failure();
        call_ = std::move(call);
        call_.device.is_cpu() ? start_on_host() : start_on_gpu();
    } catch (...) {
        abandon_memory();
        finish(std::current_exception());
        throw;
    }
}

/* MPI cannot take back what a failed call has begun, and may touch its memory much later. */
void Work::abandon_memory() {
    if (channel_->may_use_mpi && !call_.held.empty() && channel_->failure())
        new Tensors(std::move(call_.held));
} /* NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks) */

void Work::start_on_gpu() {
    c10::Stream origin = current_stream(call_.device);
    c10::Stream stream = call_.is_async ? channel_->gpu_stream(call_.lane) : origin;
    c10::StreamGuard guard(stream);
    c10::Event event(call_.device.type());
    if (stream != origin) {
        event.record(origin);
        event.block(stream);
    }
    channel_->submit(call_, stream.native_handle());
    gpu_.emplace(OnGpu{origin, stream, std::move(event)});
    call_.copy_out();
    gpu_->end.record(stream);
    finish();
}

/* A future's callback may wait for the future of a collective that it starts, which only its own
   thread could complete. So there, collectives finish at once. */
void Work::start_on_host() {
    if (!call_.is_async || (Channel::is_calling_back() && call_.lane.kind == Lane::collectives)) {
        channel_->submit(call_, nullptr);
        call_.copy_out();
        call_.release();
        finish();
        return;
    }
    auto queued = c10::intrusive_ptr<Work>::reclaim_copy(this);
    channel_->queue(
        call_, [](void *work) { static_cast<Work *>(work)->end_on_host(); }, this);
    queued.release();
}

/* On the lane's thread, which must not wait for Python. */
void Work::end_on_host() {
    std::exception_ptr error = channel_->failure();
    try {
        if (!error)
            call_.copy_out();
    } catch (...) {
        error = std::current_exception();
    }
    finish(error);
    channel_->call_back(
        [](void *work) { c10::intrusive_ptr<Work>::reclaim(static_cast<Work *>(work))->deliver(); },
        this);
}

void Work::deliver() {
    std::unique_lock lock(mutex_);
    c10::intrusive_ptr<c10::ivalue::Future> future = is_future_due_ ? future_ : nullptr;
    lock.unlock();
    if (exception())
        abandon_memory();
    call_.release();
    try {
        if (future)
            settle(*future);
    } catch (const std::exception &error) {
        TORCH_WARN("a future's callback failed: ", error.what());
    }
}

/* As with NCCL, a GPU's future is complete at once, and orders its users' streams behind ours. */
void Work::settle(c10::ivalue::Future &future) {
    if (std::exception_ptr error = exception()) {
        future.setError(error);
        return;
    }
    c10::OptionalStreamGuard guard;
    if (gpu_)
        guard.reset_stream(gpu_->stream);
    if (gpu_ && call_.results.empty()) {
        /* A future orders streams only on the devices of its storages, and a send has no result. */
        at::Tensor token = at::empty({1}, at::TensorOptions(call_.device).dtype(at::kByte));
        future.markCompleted(c10::IValue(call_.results),
                             std::vector{token.storage().getWeakStorageImpl()});
        return;
    }
    future.markCompleted(c10::IValue(call_.results));
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
    TORCH_CHECK(channel_, "a call in a batch has no future until the batch has ended");
    std::unique_lock lock(mutex_);
    if (future_)
        return future_;
    auto future = future_ = c10::make_intrusive<c10::ivalue::Future>(
        c10::ListType::ofTensors(), gpu_ ? std::vector{call_.device} : std::vector<c10::Device>());
    bool has_ended = completed_;
    is_future_due_ = !has_ended;
    lock.unlock();
    if (has_ended)
        settle(*future);
    return future;
}

bool Work::isCompleted() {
    return gpu_ ? gpu_->end.query() : c10d::Work::isCompleted();
}

bool Work::isSuccess() const {
    return !exception();
}

std::exception_ptr Work::exception() const {
    return gpu_ ? channel_->failure() : c10d::Work::exception();
}

int Work::sourceRank() const {
    return call_.lane.kind == Lane::receives ? call_.lane.peer : c10d::Work::sourceRank();
}

Tensors Work::result() {
    return call_.results;
}

bool Work::await_gpu(std::chrono::milliseconds timeout) {
    using namespace std::chrono;
    if (timeout == kNoTimeout && call_.blocks_host)
        gpu_->end.synchronize();
    for (auto start = steady_clock::now(); timeout != kNoTimeout && !gpu_->end.query();) {
        nanoseconds waited = steady_clock::now() - start;
        if (duration_cast<milliseconds>(waited) >= timeout)
            return false;
        std::this_thread::sleep_for(std::min<nanoseconds>(waited / 8, 1ms));
    }
    channel_->raise_failure();
    return true;
}

/* A future that was taken earlier is complete afterwards, as with Gloo. */
bool Work::await_host(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (timeout == kNoTimeout || timeout > std::chrono::years(100)) /* the clock would overflow */
        cv_.wait(lock, [&] { return completed_; });
    else if (!cv_.wait_for(lock, timeout, [&] { return completed_; }))
        return false;
    c10::intrusive_ptr<c10::ivalue::Future> future = future_;
    lock.unlock();
    if (future && !Channel::is_calling_back())
        future->wait();
    if (std::exception_ptr error = exception()) {
        channel_->raise_failure();
        std::rethrow_exception(error);
    }
    return true;
}

bool Work::wait(std::chrono::milliseconds timeout) {
    if (!channel_)
        return true;
    if (timeout.count() <= 0)
        timeout = call_.has_timeout() ? call_.timeout : kNoTimeout;
    if (!(gpu_ ? await_gpu(timeout) : await_host(timeout)))
        raise_error(TUTTI_ERR_TIMEOUT,
                    c10::str(c10d::opTypeToString(opType_), " on rank ", rank_,
                             " has not finished within ", timeout.count(), " ms, and goes on"));
    synchronize();
    return true;
}

void Work::synchronize() {
    if (gpu_) {
        c10::Stream current = current_stream(call_.device);
        if (current != gpu_->stream)
            gpu_->end.block(current);
        if (current == gpu_->origin && !is_joined_.exchange(true))
            call_.release();
    }
    c10d::Work::synchronize();
}

void Work::blockCurrentStream() {
    gpu_ ? synchronize() : c10d::Work::blockCurrentStream();
}

void Work::abort() {
    if (channel_)
        channel_->abort();
}

} // namespace tutti
