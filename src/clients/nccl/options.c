/* Reads an ncclConfig_t by its own size and version. */
#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/common/failure.h"

/* NCCL has no timeout, and programs set long ones of their own. TUTTI_TIMEOUT_MS overrides this. */
#define A_DAY_MS (INT64_C(24) * 60 * 60 * 1000)

/* The size alone does not tell: an old struct may have padding where a newer one has a field. */
#define HAS(config, field, minor)                                                                  \
    ((config)->version >= NCCL_VERSION(2, minor, 0) &&                                             \
     (config)->size >= offsetof(ncclConfig_t, field) + sizeof((config)->field))

#define PASS(ours, field, minor) nccl->ours = HAS(config, field, minor) ? config->field : -1

static void read_fields_for_nccl(const ncclConfig_t *config, struct options *options) {
    tutti_nccl_config *nccl = &options->nccl;
    if (HAS(config, netName, 17) && config->netName)
        snprintf(options->net_name, sizeof options->net_name, "%s", config->netName);
    PASS(min_ctas, minCTAs, 17);
    PASS(cga_cluster_size, cgaClusterSize, 17);
    PASS(traffic_class, trafficClass, 26);
    PASS(collnet_enable, collnetEnable, 27);
    PASS(cta_policy, CTAPolicy, 27);
    PASS(nvls_ctas, nvlsCTAs, 27);
    PASS(channels_per_net_peer, nChannelsPerNetPeer, 28);
}

static ncclResult_t read_fields(const ncclConfig_t *config, struct options *options) {
    const int unset = NCCL_CONFIG_UNDEF_INT;
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    if (config->size < offsetof(ncclConfig_t, blocking) || config->magic != initial.magic)
        return FAIL(ncclInvalidArgument,
                    "the ncclConfig_t must start from NCCL_CONFIG_INITIALIZER");
    int blocking = HAS(config, blocking, 14) ? config->blocking : unset;
    int min_ctas = HAS(config, minCTAs, 17) ? config->minCTAs : unset;
    int max_ctas = HAS(config, maxCTAs, 17) ? config->maxCTAs : unset;
    if (blocking != unset && blocking != 0 && blocking != 1)
        return FAIL(ncclInvalidArgument, "config.blocking is %d; it takes 0 or 1", blocking);
    if ((min_ctas != unset && min_ctas < 1) ||
        (max_ctas != unset && (max_ctas < 1 || max_ctas < min_ctas)))
        return FAIL(ncclInvalidArgument,
                    "config.minCTAs and config.maxCTAs must be positive, and in that order");
    options->nonblocking = blocking == 0;
    options->max_blocks = max_ctas == unset ? 0 : max_ctas;
    if (HAS(config, commName, 27) && config->commName)
        snprintf(options->name, sizeof options->name, "%s", config->commName);
    read_fields_for_nccl(config, options);
    return ncclSuccess;
}

ncclResult_t options_read(const ncclConfig_t *config, struct options *options) {
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    *options = (struct options){.nccl = TUTTI_NCCL_CONFIG_INIT};
    ncclResult_t result = config ? read_fields(config, options) : ncclSuccess;
    if (blocking && (strcmp(blocking, "0") == 0 || strcmp(blocking, "1") == 0))
        options->nonblocking = *blocking == '0';
    return result;
}

tutti_config options_for_tutti(const struct options *options, bool nonblocking,
                               tutti_nccl_config *nccl) {
    tutti_config config = TUTTI_CONFIG_INIT;
    *nccl = options->nccl;
    nccl->net_name = *options->net_name ? options->net_name : NULL;
    /* A program that runs on NCCL groups its calls alike on all ranks. */
    nccl->fuse_groups = true;
    config.nccl = nccl;
    config.name = *options->name ? options->name : NULL;
    config.timeout_ms = A_DAY_MS;
    config.hold_ms = CLIENT_HOLD_MS;
    config.max_blocks = options->max_blocks;
    config.nonblocking = nonblocking;
    return config;
}
