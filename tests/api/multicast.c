/* Without a switch, a driver or CUDA, every function for multicast objects says so. */
#include "api/suite.h"
#include "support/worker.h"

#define CHECK_UNSUPPORTED(call)                                                                    \
    (CHECK_STATUS(tutti_id_create(NULL), TUTTI_ERR_ARGUMENT),                                      \
     CHECK_STATUS(call, TUTTI_ERR_UNSUPPORTED), CHECK_ERROR_SAYS("multicast"))

static void all_are_unsupported(struct rank *rank) {
    enum { BYTES = 2 << 20 };
    tutti_multicast *object = (tutti_multicast *)rank;
    size_t minimum = 0;
    int descriptor = 0;
    void *address = rank;
    if (tutti_multicast_query(0) == TUTTI_OK) {
        worker_skip("this GPU supports multicast");
        return;
    }
    CHECK_UNSUPPORTED(tutti_multicast_query(0));
    CHECK_UNSUPPORTED(tutti_multicast_granularity(2, BYTES, &minimum, NULL));
    CHECK_UNSUPPORTED(tutti_multicast_create(2, BYTES, &object));
    CHECK(object == NULL);
    CHECK_UNSUPPORTED(tutti_multicast_import(descriptor, 2, BYTES, &object));
    CHECK_UNSUPPORTED(tutti_multicast_export(object, &descriptor));
    CHECK_UNSUPPORTED(tutti_multicast_add_device(object, 0));
    CHECK_UNSUPPORTED(tutti_multicast_bind_memory(object, 0, 1, 0, BYTES));
    CHECK_UNSUPPORTED(tutti_multicast_bind_address(object, 0, address, BYTES));
    CHECK_UNSUPPORTED(tutti_multicast_map(object, 0, &address));
    CHECK_UNSUPPORTED(tutti_multicast_unbind(object, 0, 0, BYTES));
    CHECK(descriptor == -1 && address == NULL && tutti_multicast_retain(object) == NULL);
    tutti_multicast_release(object);
}

const struct test multicast_tests[] = {
    {"multicast objects without a switch", all_are_unsupported, 1,
     .flags = NO_COMM | OWN_PROCESSES | LIGHT},
    {0},
};
