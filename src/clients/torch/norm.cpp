/* The operator tutti::all_reduce_rms_norm. _norm.py describes it to torch.compile. */
#include "backend.hpp"

#include <ATen/ops/empty.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/library.h>

#include <tutti/norm.h>

namespace tutti {

Tensors Backend::allreduce_rms_norm(const at::Tensor &x, const std::optional<at::Tensor> &residual,
                                    const at::Tensor &weight, double eps, double weight_offset,
                                    bool to_fp8) {
    at::ScalarType type = x.scalar_type();
    TORCH_CHECK_TYPE(type == at::kFloat || type == at::kHalf || type == at::kBFloat16,
                     "x must be float32, float16 or bfloat16, not ", type);
    TORCH_CHECK_VALUE(x.dim() > 0 && x.size(-1) > 0, "x has shape ", x.sizes(),
                      ", but needs a last dimension that is not empty");
    TORCH_CHECK_VALUE(weight.dim() == 1 && weight.size(0) == x.size(-1), "weight has shape ",
                      weight.sizes(), ", but must be [", x.size(-1), "], as wide as x");
    TORCH_CHECK_VALUE(!residual || residual->sizes() == x.sizes(), "residual has shape ",
                      residual->sizes(), ", but must be ", x.sizes(), ", as x is");
    TORCH_CHECK_VALUE(!open_batch(),
                      "all_reduce_rms_norm returns its results, so it cannot be part of a batch");

    Call call(x.device());
    call.is_async = false;
    Span send = call.use(x, reads), weights = call.use(weight, reads, x);
    Span old_residual = residual ? call.use(*residual, reads, x) : Span();
    auto add_output = [&](at::IntArrayRef shape, at::ScalarType of) {
        return call.use(at::empty(shape, x.options().dtype(of)), writes).data;
    };
    void *out = add_output(x.sizes(), type), *new_residual = add_output(x.sizes(), type);
    tutti_norm options = TUTTI_NORM_INIT;
    options.epsilon = static_cast<float>(eps);
    options.weight_offset = static_cast<float>(weight_offset);
    if (to_fp8) {
        std::vector<int64_t> shape = x.sizes().vec();
        shape.back() = 1;
        options.fp8_out = add_output(x.sizes(), at::kFloat8_e4m3fn);
        options.row_scales = static_cast<float *>(add_output(shape, at::kFloat));
    }
    call.steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        return tutti_allreduce_rms_norm(comm, send.data, old_residual.data, weights.data,
                                        new_residual, out, send.count / weights.count,
                                        weights.count, send.type, &options, on);
    });
    Tensors results = call.results;
    if (WorkPtr work = start(c10d::OpType::ALLREDUCE, "tutti:all_reduce_rms_norm", std::move(call)))
        work->wait();
    return results;
}

c10::intrusive_ptr<Backend> backend_of(const std::string &group_name, const at::Tensor &tensor) {
    auto backend = c10d::resolve_process_group(group_name)->getBackend(tensor.device().type());
    TORCH_CHECK_VALUE(dynamic_cast<Backend *>(backend.get()), "the group's backend for ",
                      tensor.device().type(), " is ", backend->getBackendName(),
                      "; make a group with backend=\"tutti\"");
    return c10::static_intrusive_pointer_cast<Backend>(backend);
}

namespace {

Tensors all_reduce_rms_norm(const at::Tensor &x, const std::optional<at::Tensor> &residual,
                            const at::Tensor &weight, double eps, double weight_offset, bool to_fp8,
                            const std::string &group_name) {
    return backend_of(group_name, x)
        ->allreduce_rms_norm(x, residual, weight, eps, weight_offset, to_fp8);
}

} // namespace

TORCH_LIBRARY_FRAGMENT(tutti, library) {
    library.set_python_module("tutti_torch._norm");
    library.def("all_reduce_rms_norm(Tensor x, Tensor? residual, Tensor weight, float eps, "
                "float weight_offset, bool to_fp8, str group_name) -> Tensor[]");
    library.impl("all_reduce_rms_norm", c10::DispatchKey::CompositeExplicitAutograd,
                 all_reduce_rms_norm);
}

} // namespace tutti
