/* Turns a caller's allgather into an id that all of its ranks hold. */
#include "control/bootstrap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

/* Processes can reach each other's abstract sockets when they share a running kernel and a network
   namespace, whatever their host names say. What cannot be read stays zero, and proves nothing. */
struct place {
    char boot_id[40];
    uint64_t network;
    char host[64];
};

struct card {
    struct place place;
    tutti_id id;
    int32_t id_status;
};

static void find_place(struct place *place) {
    struct stat network;
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        if (read(file, place->boot_id, sizeof place->boot_id - 1) < 0)
            place->boot_id[0] = '\0';
        close(file);
    }
    if (stat("/proc/thread-self/ns/net", &network) == 0)
        place->network = network.st_ino;
    gethostname(place->host, sizeof place->host - 1);
}

static bool are_apart(const struct place *a, const struct place *b) {
    return (a->boot_id[0] && b->boot_id[0] &&
            memcmp(a->boot_id, b->boot_id, sizeof a->boot_id) != 0) ||
           (a->network && b->network && a->network != b->network);
}

static tutti_status check_cards(const struct card *cards, int ranks) {
    if (cards[0].id_status != TUTTI_OK)
        return FAIL(TUTTI_ERR_SYSTEM, "rank 0 could not get random bytes for an id");
    for (int rank = 1; rank < ranks; rank++)
        if (are_apart(&cards[0].place, &cards[rank].place))
            return FAIL(TUTTI_ERR_UNSUPPORTED,
                        "rank 0 (host %.63s) and rank %d (host %.63s) are on separate nodes, or in "
                        "separate network namespaces; a communicator must stay on one node",
                        cards[0].place.host, rank, cards[rank].place.host);
    return TUTTI_OK;
}

tutti_status bootstrap_agree_on_id(const tutti_bootstrap *bootstrap, int64_t timeout_ms,
                                   tutti_id *id) {
    struct card mine, *cards = calloc((size_t)bootstrap->ranks, sizeof *cards);
    if (!cards)
        return error_from_errno("allocate the ranks' addresses");
    memset(&mine, 0, sizeof mine);
    find_place(&mine.place);
    if (bootstrap->rank == 0)
        mine.id_status = (int32_t)tutti_id_create(&mine.id);
    tutti_status status =
        bootstrap->allgather(bootstrap->context, &mine, cards, sizeof mine, timeout_ms);
    if (status != TUTTI_OK)
        TRY(FAIL(status,
                 "the ranks did not meet: the bootstrap's allgather gave %s; every rank "
                 "must take part in creation",
                 tutti_status_name(status)));
    TRY(check_cards(cards, bootstrap->ranks));
    *id = cards[0].id;
done:
    free(cards);
    return status;
}
