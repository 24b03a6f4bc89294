/* The operators of reductions with another type on the wire. _mixed.py is their interface. */
#include "backend.hpp"

#include <torch/library.h>

#include <tutti/mixed.h>

namespace tutti {
namespace {

tutti_wire wire_named(const std::string &name) {
    for (tutti_wire wire : {TUTTI_WIRE_EXACT, TUTTI_WIRE_BF16, TUTTI_WIRE_INT8})
        if (name == tutti_wire_name(wire))
            return wire;
    C10_THROW_ERROR(ValueError, c10::str("wire is \"", name, "\"; it takes exact, bf16 or int8"));
}

void check_mixed_type(const at::Tensor &tensor) {
    at::ScalarType type = tensor.scalar_type();
    TORCH_CHECK_TYPE(type == at::kFloat || type == at::kHalf || type == at::kBFloat16,
                     "a call with a wire takes float32, float16 or bfloat16, not ", type);
}

} // namespace

Backend::WorkPtr Backend::reduce_mixed(const at::Tensor &output,
                                       const std::optional<at::Tensor> &input, bool averages,
                                       const std::string &wire_name, bool is_async) {
    tutti_wire wire = wire_named(wire_name);
    tutti_op op = averages ? TUTTI_AVG : TUTTI_SUM;
    check_mixed_type(output);
    check_mixed_type(input.value_or(output));
    TORCH_CHECK_VALUE(!open_batch(), "a call with a wire cannot be part of a batch");
    TORCH_CHECK_VALUE(!input || input->numel() == output.numel() * size_, "the input of shape ",
                      input->sizes(), " must be ", size_, " times as large as the output of shape ",
                      output.sizes());

    Call call(output.device());
    call.is_async = is_async;
    Span out = call.use(output, input ? writes : updates);
    Span in = input ? call.use(*input, reads) : out;
    auto function = input ? tutti_reduce_scatter_mixed : tutti_allreduce_mixed;
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return function(comm, in.data, out.data, out.count, in.type, out.type, op, wire, on);
    });
    return input ? start(c10d::OpType::_REDUCE_SCATTER_BASE, "tutti:reduce_scatter_mixed",
                         std::move(call))
                 : start(c10d::OpType::ALLREDUCE, "tutti:all_reduce_mixed", std::move(call));
}

namespace {

void reduce_mixed(const at::Tensor &output, const std::optional<at::Tensor> &input, bool averages,
                  const std::string &wire, const std::string &group_name) {
    if (auto work =
            backend_of(group_name, output)->reduce_mixed(output, input, averages, wire, false))
        work->wait();
}

Backend::WorkPtr start_reduce_mixed(const at::Tensor &output,
                                    const std::optional<at::Tensor> &input, bool averages,
                                    const std::string &wire, const std::string &group_name) {
    return backend_of(group_name, output)->reduce_mixed(output, input, averages, wire, true);
}

} // namespace

#define MIXED_ARGUMENTS                                                                            \
    "(Tensor(a!) output, Tensor? input, bool averages, str wire, str group_name)"

TORCH_LIBRARY_FRAGMENT(tutti, library) {
    library.set_python_module("tutti_torch._mixed");
    library.def("reduce_mixed" MIXED_ARGUMENTS " -> ()");
    library.def("start_reduce_mixed" MIXED_ARGUMENTS " -> __torch__.torch.classes.c10d.Work");
    library.impl("reduce_mixed", c10::DispatchKey::CompositeExplicitAutograd, reduce_mixed);
    library.impl("start_reduce_mixed", c10::DispatchKey::CompositeExplicitAutograd,
                 start_reduce_mixed);
}

} // namespace tutti
