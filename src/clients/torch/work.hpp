/* A call under way, as PyTorch's work object and its future. */
#pragma once

#include <c10/core/Event.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "communicator.hpp"
#include "flight_recorder.hpp"

namespace tutti {

/* Copying or dropping a tensor may take Python's lock, so neither happens under `mutex_`. */
class Work final : public c10d::Work {
  public:
    /* A profile shows the title, and the shapes of the call's inputs. Both may be null. */
    Work(int rank, c10d::OpType type, const char *title, const Call *call = nullptr);
    ~Work() override;

    /* Before this, as inside a batch, a wait returns at once. */
    void start(std::shared_ptr<Communicator> communicator, Call &&call);

    /* Work that has started ends itself. Others call this only in place of `start`. */
    void end(std::exception_ptr error = nullptr);

    /* Before `start`, on a GPU: it has not ended until `on_host` has. */
    void follow(c10::intrusive_ptr<Work> on_host);

    bool isCompleted() override;
    bool isSuccess() const override;
    std::exception_ptr exception() const override;
    int sourceRank() const override;
    Tensors result() override;
    bool wait(std::chrono::milliseconds timeout) override;
    void synchronize() override;
    void blockCurrentStream() override;
    void abort() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
    /* It overrides a function that only later versions of PyTorch have. */
    bool hasFutureResult() const;
    uint64_t getSequencenumber() const override {
        return number;
    }

    /* Both are set before `start`. */
    uint64_t number = 0;
    std::vector<std::shared_ptr<FlightEntry>> flight_entries;

  private:
    struct OnGpu {
        c10::Stream origin; /* the caller's, to which the allocator thinks the tensors belong */
        c10::Stream stream;
        c10::Event end;
    };

    void start_on_gpu();
    void start_on_host();
    void queue_steps();
    void start_transfers();
    void end_part(c10::intrusive_ptr<Work> self, const Staging &staging, std::exception_ptr error);
    void deliver();
    void complete_future(c10::ivalue::Future &future);
    void complete_verdict(c10::ivalue::Future &verdict) const;
    void rethrow_failure();
    bool await_gpu(std::chrono::milliseconds timeout);
    bool await_host(std::chrono::milliseconds timeout);

    std::shared_ptr<Communicator> communicator_;
    Call call_{at::kCPU};
    std::shared_ptr<void> longer_timeout_; /* until the call ends */
    std::optional<OnGpu> gpu_;
    c10::intrusive_ptr<Work> on_host_;
    tutti_request *request_ = nullptr;
    int parts_ = 0; /* on the host, of steps and transfers: how many have not ended */
    std::exception_ptr first_error_;
    std::atomic<bool> is_joined_ = false; /* the origin waits for the call */
    bool is_future_due_ = false;          /* it predates the end, so `deliver` completes it */
    c10::intrusive_ptr<c10::ivalue::Future> future_;
    c10::intrusive_ptr<c10::ivalue::Future> verdict_; /* from getFutureResult, before the end */
};

} // namespace tutti
