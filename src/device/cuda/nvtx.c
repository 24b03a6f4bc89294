/* NVTX 3 is all in its headers, and opens the tool that NVTX_INJECTION64_PATH names. */
#include "device/nvtx.h"

#include <pthread.h>

#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t domain;

static void create_domain(void) {
    domain = nvtxDomainCreateA("Tutti");
}

bool nvtx_is_enabled(void) {
    static pthread_once_t created = PTHREAD_ONCE_INIT;
    pthread_once(&created, create_domain);
    return domain;
}

void nvtx_push(const char *name) {
    nvtxDomainRangePushEx(domain, &(nvtxEventAttributes_t){.version = NVTX_VERSION,
                                                           .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                                           .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                                           .message.ascii = name});
}

void nvtx_pop(void) {
    nvtxDomainRangePop(domain);
}
