/* Starts a call, orders it against the caller's streams, and reports its end. */
#include "work.hpp"

#include <thread>

#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>

#include "deadline.hpp"
#include "error.hpp"
#include "timeouts.hpp"

namespace tutti {
namespace {

/* Linux stretches a shorter one to about this. */
constexpr std::chrono::microseconds shortest_sleep{60};

c10::Stream current_stream(c10::Device device) {
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

} // namespace

/* PyTorch allocates a record for any title, profiled or not. */
Work::Work(int rank, c10d::OpType type, const char *title, const Call *call)
    : c10d::Work(rank, type, at::hasCallbacks() ? title : nullptr,
                 call && at::hasCallbacks() ? std::optional(call->shown_inputs()) : std::nullopt) {}

/* The allocator would give the tensors' memory to the next user of the caller's stream at once.
   Recording our stream on them delays reuse, so it is done only for work that the caller's stream
   never waited for. */
Work::~Work() {
    tutti_request_destroy(request_);
    if (!gpu_ || is_joined_ || gpu_->stream == gpu_->origin)
        return;
    c10::impl::VirtualGuardImpl cuda(call_.device.type());
    for (const at::Tensor &tensor : call_.held)
        if (!tensor.is_cpu())
            cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), gpu_->stream);
}

void Work::start(std::shared_ptr<Communicator> communicator, Call &&call) {
    communicator_ = std::move(communicator);
    try {
        communicator_->raise_failure();
        if (call.queue.kind == Queue::collectives && Callbacks::is_out_of_order())
            raise_error(TUTTI_ERR_TIMEOUT, "a callback cannot start a collective while an earlier "
                                           "one has not returned, and the timeout has passed");
        call_ = std::move(call);
        longer_timeout_ = communicator_->extend_timeout(call_.timeout);
        call_.device.is_cpu() ? start_on_host() : start_on_gpu();
        call_.bump_versions();
    } catch (...) {
        end(std::current_exception());
        throw;
    }
}

/* In the flight recorder a failed call stays active, which is how the tools find it. */
void Work::end(std::exception_ptr error) {
    longer_timeout_ = nullptr;
    for (const auto &entry : flight_entries)
        if (!error)
            entry->retire(/*has_completed=*/!gpu_);
    finish(std::move(error));
}

void Work::follow(c10::intrusive_ptr<Work> on_host) {
    on_host_ = std::move(on_host);
}

void Work::start_on_gpu() {
    c10::Stream origin = current_stream(call_.device);
    c10::Stream stream = call_.is_async ? communicator_->gpu_stream(call_.queue) : origin;
    c10::StreamGuard guard(stream);
    c10::Event event(call_.device.type());
    if (stream != origin) {
        event.record(origin);
        event.block(stream);
    }
    call_.of_transfers.copy_in();
    communicator_->submit(call_, stream.native_handle());
    gpu_.emplace(OnGpu{origin, stream, std::move(event)});
    call_.of_transfers.copy_out();
    gpu_->end.record(stream);
    end();
}

/* In a callback, collectives finish at once: a callback on their future could not run until this
   one has returned. */
void Work::start_on_host() {
    bool has_transfers = !call_.transfers.empty();
    bool queues = call_.is_async && (call_.steps.empty() || !Callbacks::is_in_job());
    if (has_transfers) {
        parts_ = call_.steps.empty() ? 1 : 2;
        if (!call_.steps.empty())
            queue_steps();
        start_transfers();
    } else if (queues) {
        parts_ = 1;
        queue_steps();
    } else {
        communicator_->submit(call_, nullptr);
        call_.release();
        end();
    }
}

/* Without its input the call must not run, and the peers may already be in it. */
void Work::queue_steps() {
    auto self = c10::intrusive_ptr<Work>::reclaim_copy(this);
    Communicator::Task before;
    if (call_.of_collectives.has_input())
        before = [self] {
            try {
                self->call_.of_collectives.copy_in();
            } catch (const std::exception &error) {
                TORCH_WARN("could not copy a call's input: ", error.what());
                self->communicator_->abort();
            }
        };
    communicator_->enqueue(call_, std::move(before), [this, self]() mutable {
        std::exception_ptr error = communicator_->failure();
        if (error)
            communicator_->mark_failed_call();
        end_part(std::move(self), call_.of_collectives, error);
    });
}

void Work::start_transfers() {
    auto done = [](void *argument) {
        auto *work = static_cast<Work *>(argument);
        tutti_status status = tutti_request_wait(work->request_);
        work->end_part(c10::intrusive_ptr<Work>::reclaim(work), work->call_.of_transfers,
                       status == TUTTI_OK ? nullptr : error_of(status, tutti_last_error()));
    };
    call_.of_transfers.copy_in();
    auto self = c10::intrusive_ptr<Work>::reclaim_copy(this);
    communicator_->start_transfers(call_, done, this, &request_);
    self.release();
}

/* On a thread of the library's, which must not wait for Python, and so passes `self` on. */
void Work::end_part(c10::intrusive_ptr<Work> self, const Staging &staging,
                    std::exception_ptr error) {
    try {
        if (!error)
            staging.copy_out();
    } catch (...) {
        error = std::current_exception();
    }
    std::unique_lock lock(mutex_);
    error = first_error_ = first_error_ ? first_error_ : error;
    bool is_last = --parts_ == 0;
    lock.unlock();
    if (is_last)
        end(error);
    communicator_->callbacks.add(call_.queue.kind == Queue::collectives ? Callbacks::of_collectives
                                                                        : Callbacks::of_transfers,
                                 [is_last, self = std::move(self)] {
                                     if (is_last)
                                         self->deliver();
                                 });
}

void Work::deliver() {
    std::unique_lock lock(mutex_);
    c10::intrusive_ptr<c10::ivalue::Future> future = is_future_due_ ? future_ : nullptr,
                                            verdict = verdict_;
    lock.unlock();
    call_.release();
    try {
        if (verdict)
            complete_verdict(*verdict);
        if (future)
            complete_future(*future);
    } catch (const std::exception &error) {
        TORCH_WARN("a future's callback failed: ", error.what());
    }
}

/* As with NCCL, a GPU's future is complete at once, and orders its users' streams behind ours. */
void Work::complete_future(c10::ivalue::Future &future) {
    if (std::exception_ptr error = exception()) {
        if (!gpu_ && communicator_->failure())
            communicator_->mark_reported();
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

/* A wait on a future cannot be seen, so taking one starts a transfer's timeout. */
c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
    TORCH_CHECK(communicator_, "a call in a batch has no future until the batch has ended");
    if (communicator_->is_inherited())
        communicator_->raise_failure();
    if (request_)
        tutti_request_set_timeout(request_, 0);
    std::unique_lock lock(mutex_);
    if (future_)
        return future_;
    auto future = future_ = c10::make_intrusive<c10::ivalue::Future>(
        c10::ListType::ofTensors(), gpu_ ? std::vector{call_.device} : std::vector<c10::Device>());
    bool has_ended = completed_;
    is_future_due_ = !has_ended;
    if (is_future_due_)
        future->addCallback([](c10::ivalue::Future &) { Callbacks::await_earlier(); }, false);
    lock.unlock();
    if (has_ended)
        complete_future(*future);
    return future;
}

void Work::complete_verdict(c10::ivalue::Future &verdict) const {
    verdict.markCompleted(
        static_cast<int>(exception() ? c10d::WorkResult::COMM_ERROR : c10d::WorkResult::SUCCESS));
}

/* Nothing watches for the end of a GPU's call, and a batch's device is not yet known. */
bool Work::hasFutureResult() const {
    return communicator_ && !gpu_;
}

/* The flight recorder takes this of every call, so it starts no timeout. */
c10::intrusive_ptr<c10::ivalue::Future> Work::getFutureResult() {
    if (!hasFutureResult())
        return c10d::Work::getFutureResult();
    auto verdict = c10::make_intrusive<c10::ivalue::Future>(c10::IntType::get());
    if (std::lock_guard lock(mutex_); !completed_)
        return verdict_ = verdict_ ? verdict_ : verdict;
    complete_verdict(*verdict);
    return verdict;
}

/* A failure raises, since a script that polls need not call `wait` before it reads the output. */
bool Work::isCompleted() {
    bool has_ended = gpu_ ? (!on_host_ || on_host_->isCompleted()) && gpu_->end.query()
                          : c10d::Work::isCompleted();
    rethrow_failure();
    return has_ended;
}

void Work::rethrow_failure() {
    if (std::exception_ptr error = exception()) {
        if (communicator_)
            communicator_->raise_failure();
        std::rethrow_exception(error);
    }
}

bool Work::isSuccess() const {
    return !exception();
}

std::exception_ptr Work::exception() const {
    return gpu_ ? communicator_->failure() : c10d::Work::exception();
}

int Work::sourceRank() const {
    if (call_.queue.kind != Queue::receives)
        return c10d::Work::sourceRank();
    return call_.queue.peer == TUTTI_ANY_SOURCE ? std::max(tutti_request_peer(request_, 0), -1)
                                                : call_.queue.peer;
}

Tensors Work::result() {
    return call_.results;
}

/* It polls, since a failed call holds its stream. */
bool Work::await_gpu(std::chrono::milliseconds timeout) {
    using namespace std::chrono;
    if (on_host_ && !on_host_->await_host(timeout))
        return false;
    bool blocks = timeout != kNoTimeout || call_.blocks_host;
    Deadline deadline(timeout == kNoTimeout ? milliseconds::max() : timeout);
    while (blocks && !communicator_->failure() && !gpu_->end.query()) {
        if (deadline.has_passed())
            return false;
        if (deadline.pause() < shortest_sleep)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(std::min<nanoseconds>(deadline.pause(), 1ms));
    }
    communicator_->raise_failure();
    return true;
}

/* As with Gloo, a transfer has the group's timeout only in a wait that gives none, and a future
   that was taken earlier is complete afterwards. */
bool Work::await_host(std::chrono::milliseconds timeout) {
    if (request_ && timeout == kNoTimeout)
        tutti_request_set_timeout(request_, 0);
    std::unique_lock lock(mutex_);
    if (timeout == kNoTimeout)
        cv_.wait(lock, [&] { return completed_; });
    else if (!Deadline(timeout).wait(cv_, lock, [&] { return completed_; }))
        return false;
    c10::intrusive_ptr<c10::ivalue::Future> future = future_;
    lock.unlock();
    if (future && !Callbacks::is_in_job())
        future->wait();
    rethrow_failure();
    return true;
}

bool Work::wait(std::chrono::milliseconds timeout) {
    if (!communicator_) {
        rethrow_failure();
        return true;
    }
    if (communicator_->is_inherited())
        communicator_->raise_failure();
    if (timeout.count() <= 0)
        timeout = call_.has_timeout() ? call_.timeout : kNoTimeout;
    /* A wait that is longer than the group's timeout bounds the call by itself. */
    auto longer =
        timeout > communicator_->timeout() ? communicator_->extend_timeout(no_limit) : nullptr;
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
    if (communicator_)
        communicator_->abort();
}

} // namespace tutti
