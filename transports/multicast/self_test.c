/* The self-test of the switch's instructions. The ranks vote between its steps, so no kernel waits
   and none can hang. */
#include <stdlib.h>
#include <string.h>

#include "multicast.h"
#include "reduce/reduce.h"

/* Floats are 1, 2 or 4, whose sums are exact in any order. Integers have a bit that each rank alone
   sets, and one that it alone clears. */
static uint64_t known_element(tutti_type type, int rank, size_t index) {
    uint64_t doublings = ((size_t)rank + index) % 3, own_bit = UINT64_C(1) << rank % 32;
    switch (type) {
    case TUTTI_F16: return (15 + doublings) << 10;
    case TUTTI_BF16: return (127 + doublings) << 7;
    case TUTTI_F32: return (127 + doublings) << 23;
    case TUTTI_F64: return (1023 + doublings) << 52;
    default: {
        uint64_t sign = (uint64_t)(rank % 2) << (8 * tutti_type_size(type) - 1);
        return (index % 2 ? ~own_bit : own_bit) ^ sign;
    }
    }
}

static void fill_input(unsigned char *pack, tutti_type type, int rank) {
    size_t width = tutti_type_size(type);
    for (size_t index = 0; index < PACK_BYTES / width; index++) {
        uint64_t element = known_element(type, rank, index);
        memcpy(pack + index * width, &element, width);
    }
}

static tutti_status check_reduction(const struct self_test_data *data, int which, int ranks) {
    struct reduction_info facts = reductions[which];
    _Alignas(PACK_BYTES) unsigned char packs[TUTTI_MAX_GPU_RANKS][PACK_BYTES], right[PACK_BYTES];
    const void *inputs[TUTTI_MAX_GPU_RANKS] = {0};
    for (int rank = 0; rank < ranks; rank++) {
        fill_input(packs[rank], facts.type, rank);
        inputs[rank] = packs[rank];
    }
    reduce_host(REDUCE_PORTABLE, facts.type, facts.op, right, inputs, ranks,
                PACK_BYTES / tutti_type_size(facts.type));
    for (int rank = 0; rank < ranks; rank++)
        if (memcmp(data->results[rank][which], right, PACK_BYTES) != 0)
            return FAIL(TUTTI_ERR_UNSUPPORTED,
                        "the self-test failed: the %s of %s that rank %d took through the switch "
                        "is wrong or did not arrive",
                        tutti_op_name(facts.op), tutti_type_name(facts.type), rank);
    return TUTTI_OK;
}

static tutti_status copy(const struct multicast *multicast, void *to, const void *from) {
    CUstream stream = cuda_device_of(multicast->device)->stream;
    size_t bytes = offsetof(struct self_test_data, results) +
                   (size_t)multicast->comm.size * REDUCTION_COUNT * PACK_BYTES;
    tutti_status status = CU(MemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
    return status == TUTTI_OK ? CU(StreamSynchronize, stream) : status;
}

static tutti_status write_inputs(const struct multicast *multicast, struct self_test_data *data,
                                 struct self_test_data *on_gpu) {
    if (!data)
        return error_from_errno("allocate the self-test's values");
    for (int which = 0; which < REDUCTION_COUNT; which++)
        fill_input(data->inputs[which], reductions[which].type, multicast->comm.rank);
    return copy(multicast, on_gpu, data);
}

static tutti_status use_switch(const struct multicast *multicast, struct self_test_args *args) {
    CUstream stream = cuda_device_of(multicast->device)->stream;
    tutti_status status = launch_blocks(multicast, multicast->self_test_kernel, 1, args, stream);
    return status == TUTTI_OK ? CU(StreamSynchronize, stream) : status;
}

static tutti_status check_results(const struct multicast *multicast, struct self_test_data *data,
                                  const struct self_test_data *on_gpu) {
    tutti_status status = copy(multicast, data, on_gpu);
    if (status == TUTTI_OK && !data->has_multimem)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "this build has no multimem code for the GPU; build Tutti with CUDA 12.2 or "
                    "later, and with the GPU's architecture in -Dgpu_archs");
    for (int which = 0; which < REDUCTION_COUNT && status == TUTTI_OK; which++)
        status = check_reduction(data, which, multicast->comm.size);
    return status;
}

tutti_status self_test_run(const struct multicast *multicast, struct oob *oob) {
    tutti_status status;
    const struct bound_address *scratch = &multicast->scratch.start;
    char *own = scratch->first + (size_t)oob->local_rank * scratch->stride;
    struct self_test_args args = {
        (struct self_test_data *)(own + multicast->comm.staging_offset),
        (struct self_test_data *)(scratch->multicast + multicast->comm.staging_offset),
        oob->local_rank};
    struct self_test_data *data = calloc(1, sizeof *data);
    TRY(oob_node_vote(oob, write_inputs(multicast, data, args.own)));
    TRY(oob_node_vote(oob, use_switch(multicast, &args)));
    TRY(oob_node_vote(oob, check_results(multicast, data, args.own)));
done:
    /* A failure may have left a copy or the kernel running. */
    if (status != TUTTI_OK)
        cu.StreamSynchronize(cuda_device_of(multicast->device)->stream);
    free(data);
    return status;
}
