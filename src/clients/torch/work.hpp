/* A call under way, as PyTorch's work object and its future. */
#pragma once

#include <c10/core/Event.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "communicator.hpp"

namespace tutti {

/* Copying or dropping a tensor may take Python's lock, so neither happens under `mutex_`. */
class Work final : public c10d::Work {
  public:
    Work(int rank, c10d::OpType type, const char *title);
    ~Work() override;

    /* Before this, as inside a batch, a wait returns at once. */
    void start(std::shared_ptr<Communicator> communicator, Call &&call);

    /* In place of `start`: it ends with `error`. */
    void drop(std::exception_ptr error);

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
    void rethrow_failure();
    bool await_gpu(std::chrono::milliseconds timeout);
    bool await_host(std::chrono::milliseconds timeout);

    std::shared_ptr<Communicator> communicator_;
    Call call_{at::kCPU};
    std::optional<OnGpu> gpu_;
    c10::intrusive_ptr<Work> on_host_;
    tutti_request *request_ = nullptr;
    int parts_ = 0; /* on the host, of steps and transfers: how many have not ended */
    std::exception_ptr first_error_;
    std::atomic<bool> is_joined_ = false; /* the origin waits for the call */
    bool is_future_due_ = false;          /* it predates the end, so `deliver` completes it */
    c10::intrusive_ptr<c10::ivalue::Future> future_;
};

} // namespace tutti
