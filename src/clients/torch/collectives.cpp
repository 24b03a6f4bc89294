/* Each of PyTorch's operations, as a Call. Tutti checks roots and peers. */
#include "backend.hpp"

#include <tutti/collectives.h>

namespace tutti {
namespace {

using c10d::OpType;

c10::Device device_of(const Tensors &tensors) {
    TORCH_CHECK_VALUE(!tensors.empty(), "the list of tensors is empty");
    return tensors[0].device();
}

void check_pairs(size_t outputs, size_t inputs) {
    TORCH_CHECK_VALUE(outputs == inputs, "there are ", outputs, " outputs for ", inputs, " inputs");
}

void check_share(const at::Tensor &share, const at::Tensor &tensor) {
    TORCH_CHECK_VALUE(share.numel() == tensor.numel(), "the list has a tensor of shape ",
                      share.sizes(), ", which must be as large as this rank's ", tensor.sizes());
}

void check_whole(const at::Tensor &whole, const at::Tensor &share, int ranks) {
    TORCH_CHECK_VALUE(whole.numel() == share.numel() * ranks, "the tensor of shape ", whole.sizes(),
                      " must be ", ranks, " times as large as the one of shape ", share.sizes());
}

int64_t offset_of_share(const at::Tensor &share, int rank) {
    return share.numel() * share.element_size() * rank;
}

void add_allreduce(Call &call, const at::Tensor &tensor, const c10d::ReduceOp &op) {
    Span both = call.use(tensor, updates);
    call.add_reduction(op, tensor, [=](tutti_comm *comm, tutti_op how, tutti_stream on) {
        return tutti_allreduce(comm, both.data, both.data, both.count, both.type, how, on);
    });
}

void add_allgather(Call &call, const Tensors &outputs, const at::Tensor &input, int rank,
                   int ranks) {
    Span in = call.use(input, reads);
    Shares out = call.pack(outputs, writes, input, ranks);
    check_share(outputs[rank], input);
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return out.are_even() ? tutti_allgather(comm, in.data, out.data, in.count, in.type, on)
                              : tutti_allgatherv(comm, in.data, out.data, out.counts.data(),
                                                 nullptr, in.type, on);
    });
}

void add_allgather(Call &call, const at::Tensor &output, const at::Tensor &input, int rank,
                   int ranks) {
    check_whole(output, input, ranks);
    auto [in, out] = call.use_both(input, output, offset_of_share(input, rank));
    call.version_as_gloo(output);
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_allgather(comm, in.data, out.data, in.count, in.type, on);
    });
}

void add_gather(Call &call, Span in, void *out, int root) {
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_gather(comm, in.data, out, in.count, in.type, root, on);
    });
}

void add_reduce_scatter(Call &call, const at::Tensor &output, const at::Tensor &input,
                        const c10d::ReduceOp &op, int rank, int ranks) {
    check_whole(input, output, ranks);
    auto [in, out] = call.use_both(input, output, -offset_of_share(output, rank));
    call.version_as_gloo(output);
    call.add_reduction(op, input, [=](tutti_comm *comm, tutti_op how, tutti_stream on) {
        return tutti_reduce_scatter(comm, in.data, out.data, out.count, out.type, how, on);
    });
}

void add_alltoallv(Call &call, const Shares &in, const Shares &out) {
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_alltoallv(comm, in.data, in.counts.data(), nullptr, out.data,
                               out.counts.data(), nullptr, in.type, on);
    });
}

/* The root's list for a gather or a scatter. The others cannot know its sizes, so they are even. */
void *pack_at_root(Call &call, const Backend::Lists &lists, Access access, const at::Tensor &tensor,
                   int ranks) {
    for (const at::Tensor &share : only(lists))
        check_share(share, tensor);
    return call.pack(lists[0], access, tensor, ranks).data;
}

/* `splits` counts rows. Without it, they are shared evenly. */
Shares split_rows(const at::Tensor &tensor, Span span, std::vector<int64_t> splits, int ranks) {
    int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1, total = 0;
    if (splits.empty()) {
        TORCH_CHECK_VALUE(rows % ranks == 0, rows, " rows cannot be shared by ", ranks, " ranks");
        splits.assign(ranks, rows / ranks);
    }
    TORCH_CHECK_VALUE(std::ssize(splits) == ranks, "there are ", splits.size(), " split sizes for ",
                      ranks, " ranks");
    Shares shares{span.data, {}, span.type};
    for (int64_t split : splits) {
        TORCH_CHECK_VALUE(split >= 0 && split <= rows, "a split size is ", split,
                          ", and the tensor has ", rows, " rows");
        shares.counts.push_back(split > 0 ? span.count / rows * split : 0);
        total += split;
    }
    TORCH_CHECK_VALUE(total == rows, "the split sizes add up to ", total, ", but the tensor has ",
                      rows, " rows");
    return shares;
}

} // namespace

Backend::WorkPtr Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) {
    int root = static_cast<int>(options.rootRank);
    Call call(only(tensors).device(), options);
    Span both = call.use(tensors[0], rank_ == root ? reads : writes);
    call.results = tensors;
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_broadcast(comm, both.data, both.data, both.count, both.type, root, on);
    });
    return start(OpType::BROADCAST, "tutti:broadcast", std::move(call));
}

Backend::WorkPtr Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) {
    if (only(tensors).is_sparse())
        return allreduce_sparse(tensors, options);
    Call call(tensors[0].device(), options);
    add_allreduce(call, tensors[0], options.reduceOp);
    return start(OpType::ALLREDUCE, "tutti:all_reduce", std::move(call));
}

Backend::WorkPtr Backend::allreduce_coalesced(Tensors &tensors,
                                              const c10d::AllreduceCoalescedOptions &options) try {
    Call call(device_of(tensors), options);
    for (const at::Tensor &tensor : tensors) {
        add_allreduce(call, tensor, options.reduceOp);
        call.version_as_gloo(tensor);
    }
    return start(OpType::ALLREDUCE_COALESCED, "tutti:all_reduce_coalesced", std::move(call));
} catch (...) {
    return refuse();
}

Backend::WorkPtr Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options) {
    int root = static_cast<int>(options.rootRank);
    Call call(only(tensors).device(), options);
    Span both = call.use(tensors[0], rank_ == root ? updates : reads);
    call.results = tensors;
    call.add_reduction(
        options.reduceOp, tensors[0], [=](tutti_comm *comm, tutti_op how, tutti_stream on) {
            return tutti_reduce(comm, both.data, both.data, both.count, both.type, how, root, on);
        });
    return start(OpType::REDUCE, "tutti:reduce", std::move(call));
}

Backend::WorkPtr Backend::allgather(Lists &outputs, Tensors &inputs,
                                    const c10d::AllgatherOptions &options) {
    Call call(only(inputs).device(), options);
    add_allgather(call, only(outputs), inputs[0], rank_, size_);
    return start(OpType::ALLGATHER, "tutti:all_gather", std::move(call));
}

Backend::WorkPtr Backend::_allgather_base(at::Tensor &output, at::Tensor &input,
                                          const c10d::AllgatherOptions &options) {
    Call call(input.device(), options);
    add_allgather(call, output, input, rank_, size_);
    return start(OpType::_ALLGATHER_BASE, "tutti:all_gather", std::move(call));
}

/* As for Gloo, outputs[rank][i] receives that rank's inputs[i]. */
Backend::WorkPtr Backend::allgather_coalesced(Lists &outputs, Tensors &inputs,
                                              const c10d::AllgatherOptions &options) {
    Call call(device_of(inputs), options);
    for (size_t i = 0; i < inputs.size(); i++) {
        Tensors column;
        for (const Tensors &row : outputs) {
            check_pairs(row.size(), inputs.size());
            column.push_back(row[i]);
        }
        add_allgather(call, column, inputs[i], rank_, size_);
    }
    return start(OpType::ALLGATHER_COALESCED, "tutti:all_gather_coalesced", std::move(call));
}

Backend::WorkPtr
Backend::allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                         const c10d::AllgatherOptions &options) try {
    Call call(device_of(inputs), options);
    check_pairs(outputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); i++)
        add_allgather(call, outputs[i], inputs[i], rank_, size_);
    return start(OpType::COALESCED, "tutti:all_gather_coalesced", std::move(call));
} catch (...) {
    return refuse();
}

Backend::WorkPtr Backend::gather(Lists &outputs, Tensors &inputs,
                                 const c10d::GatherOptions &options) {
    int root = static_cast<int>(options.rootRank);
    Call call(only(inputs).device(), options);
    Span in = call.use(inputs[0], reads);
    void *out = rank_ == root ? pack_at_root(call, outputs, writes, inputs[0], size_) : nullptr;
    add_gather(call, in, out, root);
    return start(OpType::GATHER, "tutti:gather", std::move(call));
}

Backend::WorkPtr Backend::gather_single(at::Tensor &output, at::Tensor &input,
                                        const c10d::GatherOptions &options) {
    int root = static_cast<int>(options.rootRank);
    Call call(input.device(), options);
    if (rank_ == root) {
        check_whole(output, input, size_);
        call.version_as_gloo(output);
        auto [in, out] = call.use_both(input, output, offset_of_share(input, root));
        add_gather(call, in, out.data, root);
    } else {
        add_gather(call, call.use(input, reads), nullptr, root);
    }
    return start(OpType::GATHER, "tutti:gather", std::move(call));
}

Backend::WorkPtr Backend::scatter(Tensors &outputs, Lists &inputs,
                                  const c10d::ScatterOptions &options) {
    int root = static_cast<int>(options.rootRank);
    Call call(only(outputs).device(), options);
    Span out = call.use(outputs[0], writes);
    void *in = rank_ == root ? pack_at_root(call, inputs, reads, outputs[0], size_) : nullptr;
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_scatter(comm, in, out.data, out.count, out.type, root, on);
    });
    return start(OpType::SCATTER, "tutti:scatter", std::move(call));
}

Backend::WorkPtr Backend::reduce_scatter(Tensors &outputs, Lists &inputs,
                                         const c10d::ReduceScatterOptions &options) {
    Call call(only(outputs).device(), options);
    Span out = call.use(outputs[0], writes);
    Shares in = call.pack(only(inputs), reads, outputs[0], size_);
    check_share(inputs[0][rank_], outputs[0]);
    call.version_as_gloo(outputs[0]);
    call.add_reduction(
        options.reduceOp, outputs[0], [=](tutti_comm *comm, tutti_op how, tutti_stream on) {
            return in.are_even()
                       ? tutti_reduce_scatter(comm, in.data, out.data, out.count, out.type, how, on)
                       : tutti_reduce_scatterv(comm, in.data, out.data, in.counts.data(), nullptr,
                                               out.type, how, on);
        });
    return start(OpType::REDUCE_SCATTER, "tutti:reduce_scatter", std::move(call));
}

Backend::WorkPtr Backend::_reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                               const c10d::ReduceScatterOptions &options) {
    Call call(input.device(), options);
    add_reduce_scatter(call, output, input, options.reduceOp, rank_, size_);
    return start(OpType::_REDUCE_SCATTER_BASE, "tutti:reduce_scatter", std::move(call));
}

Backend::WorkPtr
Backend::reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                         const c10d::ReduceScatterOptions &options) try {
    Call call(device_of(inputs), options);
    check_pairs(outputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); i++)
        add_reduce_scatter(call, outputs[i], inputs[i], options.reduceOp, rank_, size_);
    return start(OpType::COALESCED, "tutti:reduce_scatter_coalesced", std::move(call));
} catch (...) {
    return refuse();
}

/* A rank without split sizes cannot know whether the others have some, so on the host all use the
   variable call. A GPU keeps the even one, which has faster kernels. */
Backend::WorkPtr Backend::alltoall_base(at::Tensor &output, at::Tensor &input,
                                        std::vector<int64_t> &output_splits,
                                        std::vector<int64_t> &input_splits,
                                        const c10d::AllToAllOptions &options) {
    Call call(input.device(), options);
    bool has_splits = !input_splits.empty() || !output_splits.empty();
    bool is_even = !has_splits && !input.is_cpu();
    if (!has_splits)
        check_whole(output, input, 1);
    auto [in, out] = call.use_both(input, output, is_even ? std::optional(0) : std::nullopt);
    Shares sent = split_rows(input, in, input_splits, size_);
    Shares received = split_rows(output, out, output_splits, size_);
    if (is_even) {
        call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
            return tutti_alltoall(comm, in.data, out.data, sent.counts[0], in.type, on);
        });
    } else {
        add_alltoallv(call, sent, received);
    }
    return start(OpType::ALLTOALL_BASE, "tutti:all_to_all", std::move(call));
}

Backend::WorkPtr Backend::alltoall(Tensors &outputs, Tensors &inputs,
                                   const c10d::AllToAllOptions &options) {
    Call call(device_of(inputs), options);
    Shares in = call.pack(inputs, reads, inputs[0], size_);
    add_alltoallv(call, in, call.pack(outputs, writes, inputs[0], size_));
    return start(OpType::ALLTOALL, "tutti:all_to_all", std::move(call));
}

/* Once the group has used GPUs, a barrier also waits for the current stream, as NCCL's does. */
Backend::WorkPtr Backend::barrier(const c10d::BarrierOptions &options) {
    std::shared_ptr<Communicator> gpu = find_gpu_communicator(whole_group);
    Call call(gpu ? gpu->device : host_->device, options);
    call.blocks_host = true;
    call.steps.emplace_back(tutti_barrier);
    return start(OpType::BARRIER, "tutti:barrier", std::move(call));
}

/* Without a peer it receives from any. */
Backend::WorkPtr Backend::transfer(const Tensors &tensors, Queue::Kind kind,
                                   std::optional<int> peer, int tag) try {
    Call call(only(tensors).device());
    TORCH_CHECK_VALUE(!peer || (*peer >= 0 && *peer < size_), "there is no rank ", *peer,
                      " in a group of ", size_);
    TORCH_CHECK_NOT_IMPLEMENTED(peer || call.device.is_cpu(),
                                "only a CPU tensor can be received from any rank; pass src");
    TORCH_CHECK_VALUE(tag >= lowest_free_tag, "the tag ", tag, " is Tutti's own");
    bool sends = kind == Queue::sends;
    Queue queue = call.queue = {kind, peer.value_or(TUTTI_ANY_SOURCE)};
    Span span = call.use(tensors[0], sends ? reads : writes);
    if (call.device.is_cpu())
        call.transfers.push_back({span.data, span.count, span.type, queue.peer, tag, sends});
    else
        call.steps.emplace_back([=, rank = rank_, size = size_](tutti_comm *comm, tutti_stream on) {
            bool is_pair = tutti_comm_size(comm) < size;
            int other = is_pair ? queue.peer > rank : queue.peer;
            return sends
                       ? tutti_send_tagged(comm, span.data, span.count, span.type, other, tag, on)
                       : tutti_recv_tagged(comm, span.data, span.count, span.type, other, tag, on);
        });
    return sends  ? start(OpType::SEND, "tutti:send", std::move(call))
           : peer ? start(OpType::RECV, "tutti:recv", std::move(call))
                  : start(OpType::RECVANYSOURCE, "tutti:recvAnySource", std::move(call));
} catch (...) {
    return refuse();
}

Backend::WorkPtr Backend::send(Tensors &tensors, int peer, int tag) {
    return transfer(tensors, Queue::sends, peer, tag);
}

Backend::WorkPtr Backend::recv(Tensors &tensors, int peer, int tag) {
    return transfer(tensors, Queue::receives, peer, tag);
}

Backend::WorkPtr Backend::recvAnysource(Tensors &tensors, int tag) {
    return transfer(tensors, Queue::receives, std::nullopt, tag);
}

} // namespace tutti
