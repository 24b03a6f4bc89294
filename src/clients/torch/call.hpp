/* One operation of PyTorch's, as Tutti calls and the tensors around them. */
#pragma once

#include <functional>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include <tutti/collectives.h>
#include <tutti/request.h>

namespace tutti {

using Tensors = std::vector<at::Tensor>;
using Step = std::function<tutti_status(tutti_comm *, tutti_stream)>;
using ReducingStep = std::function<tutti_status(tutti_comm *, tutti_op, tutti_stream)>;

/* What a call does with a tensor. */
enum Access { reads = 1, writes = 2, updates = reads | writes };

/* Contiguous memory, as Tutti's elements. A complex number is two of them, and an element of a
   type that Tutti lacks is its bytes. */
struct Span {
    void *data = nullptr;
    size_t count = 0;
    tutti_type type = TUTTI_U8;
};

/* One tensor for each rank, packed. */
struct Shares {
    void *data = nullptr;
    std::vector<size_t> counts;
    tutti_type type = TUTTI_U8;

    bool are_even() const;
};

/* On a GPU, the calls of one queue run in order, and different queues run in parallel. */
struct Queue {
    enum Kind { collectives, batches, sends, receives } kind = collectives;
    int peer = -1;

    auto operator<=>(const Queue &) const = default;
};

/* Copies between tensors and their contiguous staging tensors, before a call and after it. */
struct Staging {
    struct Pair {
        at::Tensor tensor, staged;
    };
    std::vector<Pair> in, out;
    std::function<void()> prepare, finish; /* run with the copies, but never in a batch */

    bool has_input() const {
        return !in.empty() || prepare;
    }
    void copy_in() const;
    void copy_out() const;
    void append(Staging other);
};

class Call {
  public:
    explicit Call(c10::Device device) : device(device) {}

    /* For a collective with PyTorch's `options`. */
    template <class Options>
    Call(c10::Device device, const Options &options)
        : device(device), timeout(options.timeout), is_async(options.asyncOp || has_timeout()) {}

    bool has_timeout() const {
        return timeout.count() > 0;
    }

    /* These stage what cannot be used where it lies, so the queue must be set. A written tensor is
       a result. `like` gives the type that all must have. */
    Span use(const at::Tensor &tensor, Access access);
    Span use(const at::Tensor &tensor, Access access, const at::Tensor &like);
    /* Gives both spans. The input is staged if they overlap, unless it starts `in_place` bytes
       after the output. */
    std::pair<Span, Span> use_both(const at::Tensor &input, const at::Tensor &output,
                                   std::optional<int64_t> in_place);
    Shares pack(const Tensors &tensors, Access access, const at::Tensor &like, int ranks);

    void add_reduction(const c10d::ReduceOp &op, const at::Tensor &like, const ReducingStep &step);
    void append(Call other);

    /* Whether one of the two stages memory that the other uses. A group would then not keep their
       order, since its copies all come before it or after it. */
    bool stages_memory_of(const Call &other) const;

    /* Every staged output gets a new version, for autograd. This adds an output that is written in
       place, for the calls in which Gloo does so. NCCL does not, so CUDA tensors are left out. */
    void version_as_gloo(const at::Tensor &output);
    void bump_versions() const;

    /* Runs the steps as one group, or queues them. */
    tutti_status submit(tutti_comm *comm, tutti_stream stream) const;

    /* For the profiler and the flight recorder, and only while one is on: the tensors that it
       reads, or else its results. */
    const Tensors &shown_inputs() const {
        return inputs_.empty() ? results : inputs_;
    }

    /* Releases all tensors but the results. */
    void release();

    c10::Device device;
    std::chrono::milliseconds timeout = c10d::kUnsetTimeout; /* for a wait that gives none */
    bool is_async = true;
    bool blocks_host = false; /* a wait for it does, on a GPU too */
    Queue queue;
    std::vector<Step> steps;
    std::vector<tutti_transfer> transfers; /* on the host, where they are no steps */
    Staging of_collectives, of_transfers;
    Tensors results;
    Tensors held; /* all that the call and its copies touch */

  private:
    void validate(const at::Tensor &tensor, const at::Tensor &like) const;
    void stage(const at::Tensor &tensor, const at::Tensor &staged, Access access);
    Span use_staged(const at::Tensor &tensor, Access access);
    void note(const at::Tensor &tensor, Access access);

    Tensors versioned_, inputs_;
};

} // namespace tutti
