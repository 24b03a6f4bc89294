/* The transport `nccl` declares what it uses of NCCL itself. That must be what nccl.h says. */
#include <nccl.h>

#include "library.h"
#include "unit/suite.h"

#define SAME(ours, theirs) assert_int_equal(ours, theirs)
#define SAME_PLACE(ours, theirs)                                                                   \
    SAME(offsetof(struct nccl_config, ours), offsetof(ncclConfig_t, theirs))

static void the_constants_agree(void **state) {
    SAME(NCCL_SUCCESS, ncclSuccess);
    SAME(NCCL_IN_PROGRESS, ncclInProgress);
    SAME(NCCL_SUM, ncclSum);
    SAME(NCCL_PROD, ncclProd);
    SAME(NCCL_MAX, ncclMax);
    SAME(NCCL_MIN, ncclMin);
    SAME(NCCL_AVG, ncclAvg);
    SAME(NCCL_I8, ncclInt8);
    SAME(NCCL_U8, ncclUint8);
    SAME(NCCL_I32, ncclInt32);
    SAME(NCCL_U32, ncclUint32);
    SAME(NCCL_I64, ncclInt64);
    SAME(NCCL_U64, ncclUint64);
    SAME(NCCL_F16, ncclFloat16);
    SAME(NCCL_F32, ncclFloat32);
    SAME(NCCL_F64, ncclFloat64);
    SAME(NCCL_BF16, ncclBfloat16);
    SAME(NCCL_SCALAR_DEVICE, ncclScalarDevice);
    SAME(NCCL_SCALAR_HOST, ncclScalarHostImmediate);
    SAME(sizeof(nccl_id), sizeof(ncclUniqueId));
}

static void the_config_is_a_prefix_of_nccls(void **state) {
    const struct nccl_config ours =
        nccl_config_of(&(tutti_nccl_config)TUTTI_NCCL_CONFIG_INIT, true, 0);
    const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
    SAME_PLACE(magic, magic);
    SAME_PLACE(version, version);
    SAME_PLACE(blocking, blocking);
    SAME_PLACE(cluster_size, cgaClusterSize);
    SAME_PLACE(min_ctas, minCTAs);
    SAME_PLACE(max_ctas, maxCTAs);
    SAME_PLACE(net_name, netName);
    SAME_PLACE(split_share, splitShare);
    SAME(ours.magic, theirs.magic);
    SAME(ours.cluster_size, theirs.cgaClusterSize);
    SAME(ours.min_ctas, theirs.minCTAs);
    SAME(ours.max_ctas, theirs.maxCTAs);
    SAME(ours.split_share, theirs.splitShare);
#if NCCL_VERSION_CODE >= 22600
    SAME_PLACE(traffic_class, trafficClass);
    SAME(ours.traffic_class, theirs.trafficClass);
#endif
#if NCCL_VERSION_CODE >= 22800
    SAME_PLACE(comm_name, commName);
    SAME_PLACE(collnet_enable, collnetEnable);
    SAME_PLACE(cta_policy, CTAPolicy);
    SAME_PLACE(shrink_share, shrinkShare);
    SAME_PLACE(nvls_ctas, nvlsCTAs);
    SAME_PLACE(channels_per_net_peer, nChannelsPerNetPeer);
    SAME_PLACE(nvlink_centric, nvlinkCentricSched);
#endif
    /* NCCL would take padding at the end for a field. */
    SAME(ours.size, offsetof(struct nccl_config, nvlink_centric) + sizeof ours.nvlink_centric);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_constants_agree),
                                       cmocka_unit_test(the_config_is_a_prefix_of_nccls)};
    return cmocka_run_group_tests_name("nccl.h", tests, NULL, NULL);
}
