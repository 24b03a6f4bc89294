/* The process group's backend, for CPU and CUDA tensors. */
#pragma once

#include <thread>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "bootstrap.hpp"
#include "timeouts.hpp"
#include "work.hpp"

namespace tutti {

/* The tags of the backend's own transfers. */
enum : int { sparse_tag = INT_MIN, barrier_tag, lowest_free_tag };

template <class Item> const Item &only(const std::vector<Item> &items) {
    TORCH_CHECK_VALUE(items.size() == 1, "Tutti takes one tensor or list from each rank, not ",
                      items.size());
    return items[0];
}

/* A type of its own, so that Python can copy it. */
struct GroupOptions : c10d::Backend::Options {
    GroupOptions() : Options("tutti") {}

    /* It overrides a function that only later versions of PyTorch have. */
    c10::intrusive_ptr<Options> clone() const {
        return c10::make_intrusive<GroupOptions>(*this);
    }
};

class Backend final : public c10d::Backend {
  public:
    using WorkPtr = c10::intrusive_ptr<c10d::Work>;
    using Lists = std::vector<Tensors>;

    /* Collective. It makes the host's communicator; the GPU's waits for the first CUDA call.
       After a shrink or grow it takes over `host` instead, and is not collective. */
    Backend(const c10::intrusive_ptr<c10d::Store> &store, int rank,
            std::vector<uint64_t> global_ranks, std::chrono::milliseconds timeout,
            const std::string &name, MpiJob mpi, const std::string &description = "",
            std::shared_ptr<Communicator> host = nullptr);
    ~Backend() override;

    /* NOLINTNEXTLINE(readability-const-return-type) */
    const std::string getBackendName() const override {
        return "tutti";
    }
    bool supportsCoalescing() const override {
        return true;
    }
    bool supportsSplitting() const override {
        return true;
    }
    /* Through _shrink.py, which stands in for PyTorch's shrink_group. */
    bool supportsShrinking() const override {
        return true;
    }
    std::shared_ptr<Communicator> shrink_host(const std::vector<int> &exclude) {
        return host_->shrink(exclude);
    }
    std::shared_ptr<Communicator> grow_host(const std::string &id, int size,
                                            std::chrono::milliseconds wait) {
        return host_->grow(id, size, wait);
    }
    void setSequenceNumberForGroup() override {}
    uint64_t getSequenceNumberForGroup() override {
        return collectives_;
    }
    c10::intrusive_ptr<Options> getBackendOptions() override;
    void setTimeout(std::chrono::milliseconds timeout) override;
    /* For the next collective. It overrides a function that only later versions of PyTorch have. */
    void addEphemeralTimeout(const std::chrono::milliseconds &extra);
    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store> &store,
                                            const std::vector<int> &ranks,
                                            const c10::intrusive_ptr<Options> &options) override;
    void eagerConnectSingleDevice(at::Device device) override;
    void startCoalescing() override;
    WorkPtr endCoalescing() override;
    /* Drops this thread's open batch, if any. */
    void cancel_batch();
    c10d::ErrorType getError() override;
    void abort() override;
    void shutdown() override;

    /* In collectives.cpp. */
    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &options) override;
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
    WorkPtr allgather(Lists &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &options) override;
    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &options) override;
    WorkPtr allgather_coalesced(Lists &outputs, Tensors &inputs,
                                const c10d::AllgatherOptions &options) override;
    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &options) override;
    WorkPtr gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override;
    /* It overrides a function that only later versions of PyTorch have. */
    WorkPtr gather_single(at::Tensor &output, at::Tensor &input,
                          const c10d::GatherOptions &options);
    WorkPtr scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override;
    WorkPtr reduce_scatter(Tensors &outputs, Lists &inputs,
                           const c10d::ReduceScatterOptions &options) override;
    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &options) override;
    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) override;
    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input,
                          std::vector<int64_t> &output_splits, std::vector<int64_t> &input_splits,
                          const c10d::AllToAllOptions &options) override;
    WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                     const c10d::AllToAllOptions &options) override;
    WorkPtr barrier(const c10d::BarrierOptions &options) override;
    WorkPtr send(Tensors &tensors, int peer, int tag) override;
    WorkPtr recv(Tensors &tensors, int peer, int tag) override;
    WorkPtr recvAnysource(Tensors &tensors, int tag) override;

    /* In sparse.cpp. */
    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;

    /* In monitored_barrier.cpp. */
    void monitoredBarrier(const c10d::BarrierOptions &options, bool names_all) override;

    /* In norm.cpp. It is ordered on the current stream. Gives `out` and the new residual, and with
       `to_fp8` the FP8 rows and their scales too. */
    Tensors allreduce_rms_norm(const at::Tensor &x, const std::optional<at::Tensor> &residual,
                               const at::Tensor &weight, double eps, double weight_offset,
                               bool to_fp8);

    /* In experts.cpp. For a call that is not async: it is ordered on the current stream. */
    void run_now(const char *title, Call call);

    /* In mixed.cpp. A reduce-scatter of `input`, or without one an allreduce in place. */
    WorkPtr reduce_mixed(const at::Tensor &output, const std::optional<at::Tensor> &input,
                         bool averages, const std::string &wire, bool is_async);

  private:
    enum { whole_group = -1 };

    struct Batch {
        c10::intrusive_ptr<Work> work;
        std::optional<Call> transfers; /* it has the batch's device */
        std::vector<Call> collectives; /* in groups, which run one after the other */
        std::exception_ptr refusal;    /* its end raises this, and runs nothing */

        void add(Call call);
    };

    /* This thread's open batch, if any. Other threads' calls, such as a callback's, pass it by. */
    Batch *open_batch();
    Batch take_batch();

    /* Starts the call, or adds it to the open batch. */
    WorkPtr start(c10d::OpType type, const char *title, Call &&call);
    void launch(Work &work, Call &&call);
    std::shared_ptr<FlightEntry> record(const char *title, const Call &call) const;
    WorkPtr transfer(const Tensors &tensors, Queue::Kind kind, std::optional<int> peer, int tag);

    c10::intrusive_ptr<Work> signal(Queue queue);
    std::string monitor_ranks(std::chrono::milliseconds timeout, bool names_all);
    std::string report_to_monitor(std::chrono::milliseconds timeout);

    /* In the handler of a call that PyTorch batches: rethrows, or tells the open batch. */
    WorkPtr refuse();

    std::shared_ptr<Communicator> communicator_for(c10::Device device, int peer);
    std::shared_ptr<Communicator> find_gpu_communicator(int peer);
    std::shared_ptr<Communicator> make_gpu_communicator(c10::Device device, int peer);
    std::vector<std::shared_ptr<Communicator>> communicators();

    const BootstrapArgs args_; /* its timeout is the first one; `host_` has the present one */
    const std::string name_;
    const std::vector<uint64_t> global_ranks_;
    const MpiJob mpi_;
    const ReportedFlag reported_;
    const std::shared_ptr<Communicator> host_;
    std::atomic<uint64_t> collectives_ = 0, transfers_ = 0; /* that have been started */
    std::atomic<int64_t> ephemeral_ms_ = 0;

    std::mutex create_mutex_, list_mutex_;
    std::map<int, std::shared_ptr<Communicator>> gpu_communicators_; /* by peer, or whole_group */
    std::map<std::thread::id, Batch> batches_;
    std::atomic<size_t> open_batches_ = 0; /* its size, which most calls need no lock to see */
};

/* In norm.cpp. For an operator: the named group's backend for that tensor, which must be ours. */
c10::intrusive_ptr<Backend> backend_of(const std::string &group_name, const at::Tensor &tensor);

} // namespace tutti
