/* Tensors, types and reductions, in Tutti's terms. */
#include "call.hpp"

#include <algorithm>

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/record_function.h>

#include <tutti/group.h>
#include <tutti/op.h>

#include "flight_recorder.hpp"

namespace tutti {
namespace {

std::optional<tutti_type> type_of(const at::Tensor &tensor) {
    switch (c10::toRealValueType(tensor.scalar_type())) {
    case at::kBool:
    case at::kByte: return TUTTI_U8;
    case at::kChar: return TUTTI_I8;
    case at::kShort: return TUTTI_I16;
    case at::kUInt16: return TUTTI_U16;
    case at::kInt: return TUTTI_I32;
    case at::kUInt32: return TUTTI_U32;
    case at::kLong: return TUTTI_I64;
    case at::kUInt64: return TUTTI_U64;
    case at::kHalf: return TUTTI_F16;
    case at::kBFloat16: return TUTTI_BF16;
    case at::kFloat: return TUTTI_F32;
    case at::kDouble: return TUTTI_F64;
    case at::kFloat8_e4m3fn: return TUTTI_F8E4M3;
    case at::kFloat8_e5m2: return TUTTI_F8E5M2;
    default: return std::nullopt;
    }
}

Span span_of(const at::Tensor &tensor, void *data) {
    tutti_type type = type_of(tensor).value_or(TUTTI_U8);
    return {data, tensor.nbytes() / tutti_type_size(type), type};
}

/* A sum of bools is an or, so that they stay 0 or 1. */
tutti_op op_of(c10d::ReduceOp::RedOpType op, const at::Tensor &tensor) {
    using Op = c10d::ReduceOp;
    bool is_bool = tensor.scalar_type() == at::kBool;
    TORCH_CHECK_TYPE(type_of(tensor), "Tutti cannot reduce tensors of ", tensor.scalar_type());
    TORCH_CHECK_TYPE(!tensor.is_complex() || op == Op::SUM || op == Op::AVG || op == Op::PREMUL_SUM,
                     "complex tensors can only be summed and averaged");
    TORCH_CHECK_TYPE(!is_bool || op != Op::AVG, "bool tensors cannot be averaged");
    TORCH_CHECK_TYPE(op != Op::PREMUL_SUM || tensor.is_floating_point() || tensor.is_complex(),
                     "PREMUL_SUM needs floating-point tensors");
    switch (op) {
    case Op::SUM:
    case Op::PREMUL_SUM: return is_bool ? TUTTI_MAX : TUTTI_SUM;
    case Op::AVG: return TUTTI_AVG;
    case Op::PRODUCT: return TUTTI_PROD;
    case Op::MIN: return TUTTI_MINIMUM;
    case Op::MAX: return TUTTI_MAXIMUM;
    case Op::BAND: return TUTTI_BAND;
    case Op::BOR: return TUTTI_BOR;
    case Op::BXOR: return TUTTI_BXOR;
    default: C10_THROW_ERROR(ValueError, "Tutti does not know this ReduceOp");
    }
}

/* The factor as one element of the tensor's real type, on the CPU or on the tensor's device. */
at::Tensor factor_of(const c10d::ReduceOp &op, const at::Tensor &tensor) {
    const auto *given = static_cast<const c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
    TORCH_CHECK_VALUE(given, "PREMUL_SUM needs a factor");
    at::ScalarType type = c10::toRealValueType(tensor.scalar_type());
    const at::Tensor &factor = given->tensor_factor;
    if (!factor.defined())
        return at::scalar_tensor(given->double_factor, at::kDouble).to(type);
    return factor.to(factor.is_cpu() ? factor.device() : tensor.device(), type);
}

/* It may run on another thread, and on a parameter. Versions are bumped when the call is made. */
void copy_without_autograd(const at::Tensor &to, const at::Tensor &from) {
    at::AutoDispatchBelowADInplaceOrView guard;
    to.copy_(from);
}

template <class Item> void move_to_end(std::vector<Item> &from, std::vector<Item> &to) {
    std::move(from.begin(), from.end(), back_inserter(to));
}

bool is_usable_in_place(const at::Tensor &tensor) {
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

bool stages_any(const Staging &staging, const Tensors &tensors) {
    for (const auto *pairs : {&staging.in, &staging.out})
        for (const Staging::Pair &pair : *pairs)
            for (const at::Tensor &tensor : tensors)
                if (pair.tensor.is_alias_of(tensor))
                    return true;
    return false;
}

} // namespace

void Staging::copy_in() const {
    for (const Pair &pair : in)
        copy_without_autograd(pair.staged, pair.tensor);
    if (prepare)
        prepare();
}

void Staging::copy_out() const {
    for (const Pair &pair : out)
        copy_without_autograd(pair.tensor, pair.staged);
    if (finish)
        finish();
}

void Staging::append(Staging other) {
    move_to_end(other.in, in);
    move_to_end(other.out, out);
}

bool Shares::are_even() const {
    return std::adjacent_find(counts.begin(), counts.end(), std::not_equal_to()) == counts.end();
}

void Call::validate(const at::Tensor &tensor, const at::Tensor &like) const {
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested(),
                      "Tutti takes dense tensors only");
    TORCH_CHECK_VALUE(tensor.device() == device, "a call's tensors must be on one device, but ",
                      "these are on ", device, " and ", tensor.device());
    TORCH_CHECK_TYPE(tensor.scalar_type() == like.scalar_type(),
                     "a call's tensors must have one type, but these have ", like.scalar_type(),
                     " and ", tensor.scalar_type());
}

void Call::note(const at::Tensor &tensor, Access access) {
    held.push_back(tensor);
    if (access & writes)
        results.push_back(tensor);
    if (access & reads && (flight_recorder_is_on() || at::hasCallbacks()))
        inputs_.push_back(tensor);
}

void Call::stage(const at::Tensor &tensor, const at::Tensor &staged, Access access) {
    TORCH_CHECK_VALUE(!(access & writes) || at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                      "Tutti cannot write to an expanded tensor, whose elements share memory");
    Staging &staging = queue.kind == Queue::collectives ? of_collectives : of_transfers;
    note(tensor, access);
    if (access & reads)
        staging.in.push_back({tensor, staged});
    if (access & writes) {
        staging.out.push_back({tensor, staged});
        versioned_.push_back(tensor);
    }
}

Span Call::use(const at::Tensor &tensor, Access access) {
    return use(tensor, access, tensor);
}

Span Call::use(const at::Tensor &tensor, Access access, const at::Tensor &like) {
    validate(tensor, like);
    if (!is_usable_in_place(tensor))
        return use_staged(tensor, access);
    note(tensor, access);
    return span_of(tensor, tensor.data_ptr());
}

Span Call::use_staged(const at::Tensor &tensor, Access access) {
    at::Tensor staged = at::empty(tensor.sizes(), tensor.options());
    stage(tensor, staged, access);
    held.push_back(staged);
    return span_of(tensor, staged.data_ptr());
}

std::pair<Span, Span> Call::use_both(const at::Tensor &input, const at::Tensor &output,
                                     std::optional<int64_t> in_place) {
    validate(input, input);
    Span out = use(output, writes, input);
    int64_t offset =
        reinterpret_cast<intptr_t>(input.data_ptr()) - reinterpret_cast<intptr_t>(out.data);
    bool overlaps = offset < static_cast<int64_t>(output.nbytes()) &&
                    -offset < static_cast<int64_t>(input.nbytes());
    return {overlaps && offset != in_place ? use_staged(input, reads) : use(input, reads), out};
}

Shares Call::pack(const Tensors &tensors, Access access, const at::Tensor &like, int ranks) {
    TORCH_CHECK_VALUE(std::ssize(tensors) == ranks, "the list has ", tensors.size(),
                      " tensors, but the group has ", ranks, " ranks");
    int64_t total = 0, offset = 0;
    for (const at::Tensor &tensor : tensors) {
        validate(tensor, like);
        total += tensor.numel();
    }
    at::Tensor packed = at::empty({total}, like.options());
    Shares shares{packed.data_ptr(), {}, span_of(like, nullptr).type};
    for (const at::Tensor &tensor : tensors) {
        stage(tensor, packed.narrow(0, offset, tensor.numel()).view(tensor.sizes()), access);
        shares.counts.push_back(span_of(tensor, nullptr).count);
        offset += tensor.numel();
    }
    held.push_back(packed);
    return shares;
}

void Call::add_reduction(const c10d::ReduceOp &op, const at::Tensor &like,
                         const ReducingStep &step) {
    tutti_op plain = op_of(op.op_, like);
    if (op.op_ != c10d::ReduceOp::PREMUL_SUM) {
        steps.emplace_back(
            [=](tutti_comm *comm, tutti_stream on) { return step(comm, plain, on); });
        return;
    }
    at::Tensor factor = factor_of(op, like);
    Span scalar = span_of(factor, factor.data_ptr());
    tutti_scalar_place place = factor.device() == device ? TUTTI_SCALAR_DEVICE : TUTTI_SCALAR_HOST;
    held.push_back(factor);
    steps.emplace_back([=](tutti_comm *comm, tutti_stream on) {
        tutti_op scaled = TUTTI_SUM;
        tutti_status status =
            tutti_op_create_scaled_sum(comm, scalar.data, scalar.type, place, &scaled);
        if (status != TUTTI_OK)
            return status;
        status = step(comm, scaled, on);
        tutti_op_destroy(comm, scaled);
        return status;
    });
}

void Call::append(Call other) {
    if (other.queue.kind == Queue::collectives)
        queue = other.queue;
    blocks_host |= other.blocks_host;
    move_to_end(other.steps, steps);
    move_to_end(other.transfers, transfers);
    move_to_end(other.results, results);
    move_to_end(other.held, held);
    move_to_end(other.versioned_, versioned_);
    of_collectives.append(std::move(other.of_collectives));
    of_transfers.append(std::move(other.of_transfers));
}

bool Call::stages_memory_of(const Call &other) const {
    return stages_any(of_collectives, other.held) || stages_any(other.of_collectives, held);
}

void Call::version_as_gloo(const at::Tensor &output) {
    if (device.is_cpu())
        versioned_.push_back(output);
}

void Call::bump_versions() const {
    for (const at::Tensor &tensor : versioned_)
        if (!tensor.is_inference())
            tensor.unsafeGetTensorImpl()->bump_version();
}

/* A group remembers its first refusal, and its end returns that. */
tutti_status Call::submit(tutti_comm *comm, tutti_stream stream) const {
    if (steps.size() == 1)
        return steps[0](comm, stream);
    tutti_status status = tutti_group_begin();
    for (auto step = steps.begin(); step != steps.end() && status == TUTTI_OK; step++)
        status = (*step)(comm, stream);
    tutti_status ended = tutti_group_end();
    return ended != TUTTI_OK ? ended : status;
}

void Call::release() {
    held.clear();
    inputs_.clear();
    steps.clear();
    of_collectives = of_transfers = {};
}

} // namespace tutti
