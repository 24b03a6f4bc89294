/* The allreduce of a sparse CPU tensor. An allgather gives each rank's number of entries. Then the
   ranks exchange those by requests, which unlike a collective may start from a queued task, and
   each adds them up in rank order. */
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <c10/util/hash.h>

#include "backend.hpp"
#include "error.hpp"
#include "host_streams.hpp"

namespace tutti {
namespace {

class SparseSum {
  public:
    SparseSum(at::Tensor tensor, int rank, int ranks)
        : tensor_(std::move(tensor)), rank_(rank), headers_(ranks) {}

    void prepare() {
        at::AutoDispatchBelowADInplaceOrView guard;
        old_parts_ = {tensor_._indices(), tensor_._values()};
        own_ = tensor_.coalesce();
        headers_[rank_] = {static_cast<uint64_t>(own_._nnz()),
                           c10::get_hash(own_.sizes(), own_.sparse_dim(), own_.scalar_type())};
    }

    tutti_status gather_headers(tutti_comm *comm, tutti_stream on) {
        return tutti_allgather(comm, &headers_[rank_], headers_.data(),
                               sizeof(Header) / sizeof(uint64_t), TUTTI_U64, on);
    }

    /* All ranks see a difference in the headers. After any other error the peers would wait. */
    void exchange(tutti_comm *comm) {
        try {
            check(tutti_comm_status(comm));
            error_ = compare_layouts();
            if (!error_)
                move_entries(comm);
        } catch (...) {
            error_ = std::current_exception();
            tutti_comm_abort(comm);
        }
    }

    void finish() {
        if (error_)
            std::rethrow_exception(error_);
        at::AutoDispatchBelowADInplaceOrView guard;
        at::Tensor all =
            at::_sparse_coo_tensor_unsafe(indices_.t(), values_, own_.sizes(), own_.options());
        tensor_.copy_(all.coalesce());
    }

  private:
    struct Header {
        uint64_t entries, layout;
    };

    std::exception_ptr compare_layouts() const {
        for (size_t rank = 1; rank < headers_.size(); rank++)
            if (headers_[rank].layout != headers_[0].layout)
                return error_of(TUTTI_ERR_MISMATCH,
                                c10::str("the sparse tensors of ranks 0 and ", rank,
                                         " differ in shape or type; this rank's is ", own_.sizes(),
                                         " of ", own_.scalar_type()));
        return nullptr;
    }

    void move_entries(tutti_comm *comm) {
        at::AutoDispatchBelowADInplaceOrView guard;
        std::vector<int64_t> counts, shape = own_._values().sizes().vec();
        shape[0] = 0;
        for (const Header &header : headers_)
            shape[0] += counts.emplace_back(header.entries);
        indices_ = at::empty({shape[0], own_.sparse_dim()}, at::kLong);
        values_ = at::empty(shape, own_.scalar_type());
        std::vector<tutti_transfer> transfers;
        add_transfers(indices_.split_with_sizes(counts), own_._indices().t(), transfers);
        add_transfers(values_.split_with_sizes(counts), own_._values(), transfers);
        if (transfers.empty())
            return;
        tutti_request *request = nullptr;
        check(tutti_request_start(comm, transfers.data(), transfers.size(), nullptr, nullptr,
                                  &request));
        tutti_status status = tutti_request_wait(request);
        tutti_request_destroy(request);
        check(status);
    }

    void add_transfers(const Tensors &shares, const at::Tensor &own,
                       std::vector<tutti_transfer> &transfers) const {
        shares[rank_].copy_(own);
        for (int peer = 0; peer < std::ssize(shares); peer++)
            for (bool sends : {false, true})
                if (const at::Tensor &share = shares[sends ? rank_ : peer];
                    peer != rank_ && share.numel() > 0)
                    transfers.push_back(
                        {share.data_ptr(), share.nbytes(), TUTTI_U8, peer, sparse_tag, sends});
    }

    at::Tensor tensor_, own_, indices_, values_; /* `indices_` has a row for each entry */
    Tensors old_parts_; /* freeing them may take Python's lock, which `finish` must not */
    const int rank_;
    std::vector<Header> headers_;
    std::exception_ptr error_;
};

} // namespace

Backend::WorkPtr Backend::allreduce_sparse(Tensors &tensors,
                                           const c10d::AllreduceOptions &options) {
    const at::Tensor &tensor = only(tensors);
    TORCH_CHECK_VALUE(tensor.is_sparse() && tensor.is_cpu(),
                      "Tutti takes dense tensors, and sparse COO ones only on the CPU");
    TORCH_CHECK_VALUE(options.reduceOp == c10d::ReduceOp::SUM, "sparse tensors can only be summed");
    /* PyTorch passes a real view of it, whose new entries the tensor itself would never get. */
    TORCH_CHECK_TYPE(!tensor.is_view() || !tensor._base().is_complex(),
                     "complex sparse tensors cannot be summed");
    TORCH_CHECK_VALUE(!open_batch(), "a batch takes dense tensors only");
    auto sum = std::make_shared<SparseSum>(tensor, rank_, size_);
    Call call(tensor.device(), options);
    call.results = tensors;
    call.version_as_gloo(tensor);
    call.of_collectives.prepare = [sum] { sum->prepare(); };
    call.of_collectives.finish = [sum] { sum->finish(); };
    call.steps.emplace_back([sum](tutti_comm *comm, tutti_stream on) {
        tutti_status status = sum->gather_headers(comm, on);
        if (status == TUTTI_OK)
            run_on_host_stream(on, [sum, comm] { sum->exchange(comm); });
        return status;
    });
    return start(c10d::OpType::_ALLREDUCE_SPARSE, "tutti:sparse_all_reduce", std::move(call));
}

} // namespace tutti
