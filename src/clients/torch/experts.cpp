/* The operators tutti::dispatch, redispatch and combine. _experts.py is their interface. */
#include "backend.hpp"

#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <tutti/experts.h>

namespace tutti {

void Backend::run_now(const char *title, Call call) {
    TORCH_CHECK_VALUE(!open_batch(), title,
                      " returns its results, so it cannot be part of a batch");
    if (WorkPtr work = start(c10d::OpType::ALLTOALL_BASE, title, std::move(call)))
        work->wait();
}

namespace {

/* `shape` is what all ranks agree on: num_experts, choices, alignment and max_tokens. */
tutti_routing routing_of(int64_t tokens, int64_t capacity, at::IntArrayRef shape) {
    TORCH_CHECK_VALUE(shape.size() == 4 && shape[0] > 0 && shape[2] > 0 && shape[3] >= 0 &&
                          capacity >= 0,
                      "num_experts and alignment must be above 0, and capacity and max_tokens "
                      "must not be negative");
    tutti_routing routing = TUTTI_ROUTING_INIT;
    routing.num_experts = shape[0];
    routing.choices = shape[1];
    routing.alignment = shape[2];
    routing.max_tokens = shape[3];
    routing.tokens = tokens;
    routing.capacity = capacity;
    return routing;
}

int64_t plan_words(const tutti_routing &routing) {
    return static_cast<int64_t>(
        tutti_plan_bytes(routing.tokens, routing.choices, routing.num_experts) / sizeof(int64_t));
}

void *use_plan(Call &call, const at::Tensor &plan, const tutti_routing &routing) {
    TORCH_CHECK_VALUE(plan.scalar_type() == at::kLong && plan.numel() == plan_words(routing),
                      "the plan is not that of a dispatch of ", routing.tokens, " tokens");
    return call.use(plan, reads).data;
}

Span add_output(Call &call, at::IntArrayRef shape, at::ScalarType type) {
    return call.use(at::empty(shape, at::TensorOptions(call.device).dtype(type)), writes);
}

void check_rows(const at::Tensor &rows, const char *name) {
    TORCH_CHECK_VALUE(rows.dim() == 2 && rows.size(1) > 0, name, " has shape ", rows.sizes(),
                      ", but must have two dimensions, and a width above 0");
}

/* Gives the rows and their scales. Then, from `experts`, the counts and the plan; or from a plan,
   each row's choice. */
Tensors send_tokens(const at::Tensor &x, const std::optional<at::Tensor> &scales,
                    const at::Tensor &experts_or_plan, bool has_plan, int64_t capacity,
                    at::IntArrayRef shape, bool clears_unused, const std::string &group_name) {
    check_rows(x, "x");
    tutti_routing routing = routing_of(x.size(0), capacity, shape);
    TORCH_CHECK_VALUE(!scales || (scales->dim() == 2 && scales->size(0) == x.size(0)),
                      "scales has shape ", scales->sizes(), ", but needs a row for each token");
    TORCH_CHECK_TYPE(!scales || scales->scalar_type() == at::kFloat, "scales must be float32");
    auto backend = backend_of(group_name, x);
    Call call(x.device());
    call.is_async = false;
    Span sent = call.use(x, reads), rows = add_output(call, {capacity, x.size(1)}, x.scalar_type());
    size_t width = x.size(1) * x.element_size() / tutti_type_size(sent.type);
    int64_t per_token = scales ? scales->size(1) : 0;
    tutti_dispatch_options options = TUTTI_DISPATCH_OPTIONS_INIT;
    options.scales_per_token = per_token;
    options.scales = static_cast<float *>(scales ? call.use(*scales, reads).data : nullptr);
    options.row_scales =
        static_cast<float *>(add_output(call, {capacity, per_token}, at::kFloat).data);
    options.clears_unused = clears_unused;
    options.reuses_plan = has_plan;
    Span experts, counts;
    if (has_plan) {
        routing.plan = use_plan(call, experts_or_plan, routing);
        options.row_choices = static_cast<int32_t *>(add_output(call, {capacity}, at::kInt).data);
    } else {
        experts = call.use(experts_or_plan, reads);
        counts = add_output(call, {shape[0] / backend->getSize()}, at::kInt);
        routing.plan = add_output(call, {plan_words(routing)}, at::kLong).data;
    }
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_dispatch(comm, &routing, static_cast<int64_t *>(experts.data), sent.data,
                              rows.data, static_cast<int32_t *>(counts.data), width, sent.type,
                              &options, on);
    });
    Tensors results = call.results;
    backend->run_now("tutti:dispatch", std::move(call));
    return results;
}

Tensors dispatch(const at::Tensor &x, const std::optional<at::Tensor> &scales,
                 const at::Tensor &experts, int64_t capacity, at::IntArrayRef shape,
                 bool clears_unused, const std::string &group_name) {
    TORCH_CHECK_TYPE(experts.scalar_type() == at::kLong, "experts must be int64");
    TORCH_CHECK_VALUE(x.dim() > 0 && shape.size() > 1 &&
                          experts.sizes() == at::IntArrayRef({x.size(0), shape[1]}),
                      "experts has shape ", experts.sizes(), ", but needs a row for each token");
    return send_tokens(x, scales, experts, false, capacity, shape, clears_unused, group_name);
}

Tensors redispatch(const at::Tensor &x, const at::Tensor &scales, const at::Tensor &plan,
                   int64_t capacity, at::IntArrayRef shape, const std::string &group_name) {
    return send_tokens(x, scales, plan, true, capacity, shape, true, group_name);
}

at::Tensor combine(const at::Tensor &rows, const std::optional<at::Tensor> &weights,
                   const at::Tensor &plan, int64_t tokens, at::IntArrayRef shape,
                   const std::string &group_name) {
    check_rows(rows, "rows");
    tutti_routing routing = routing_of(tokens, rows.size(0), shape);
    TORCH_CHECK_VALUE(!weights || weights->sizes() == at::IntArrayRef({tokens, shape[1]}),
                      "weights has shape ", weights->sizes(), ", but must be [", tokens, ", ",
                      shape[1], "], as experts was");
    at::ScalarType type = rows.scalar_type();
    TORCH_CHECK_TYPE(type == at::kFloat || type == at::kHalf || type == at::kBFloat16,
                     "rows must be float32, float16 or bfloat16, not ", type);
    Call call(rows.device());
    call.is_async = false;
    size_t width = rows.size(1);
    Span from = call.use(rows, reads), to = add_output(call, {tokens, rows.size(1)}, type);
    Span factors = weights ? call.use(weights->to(at::kFloat), reads) : Span();
    routing.plan = use_plan(call, plan, routing);
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_combine(comm, &routing, from.data, static_cast<float *>(factors.data), to.data,
                             width, from.type, on);
    });
    at::Tensor y = call.results[0];
    backend_of(group_name, rows)->run_now("tutti:combine", std::move(call));
    return y;
}

} // namespace

TORCH_LIBRARY_FRAGMENT(tutti, library) {
    library.set_python_module("tutti_torch._experts");
    library.def("dispatch(Tensor x, Tensor? scales, Tensor experts, SymInt capacity, "
                "SymInt[] shape, bool clears_unused, str group_name) -> Tensor[]");
    library.def("redispatch(Tensor x, Tensor scales, Tensor plan, SymInt capacity, SymInt[] shape, "
                "str group_name) -> Tensor[]");
    library.def("combine(Tensor rows, Tensor? weights, Tensor plan, SymInt tokens, SymInt[] shape, "
                "str group_name) -> Tensor");
    library.impl("dispatch", c10::DispatchKey::CompositeExplicitAutograd, dispatch);
    library.impl("redispatch", c10::DispatchKey::CompositeExplicitAutograd, redispatch);
    library.impl("combine", c10::DispatchKey::CompositeExplicitAutograd, combine);
}

} // namespace tutti
