/* The two ends of a new connection between nodes. */
#include "control/health/mender.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "control/net/door.h"

#define CALL_TIME (2 * SECOND)
#define LONGEST_PAUSE SECOND

static tutti_status check_called_off(void *context) {
    const struct mender *mender = context;
    bool must_stop = atomic_load(&mender->is_called_off) || daemon_must_pause(DAEMON_SERVICE);
    return must_stop ? TUTTI_ERR_ABORTED : TUTTI_OK;
}

static struct deadline after(struct mender *mender, int64_t span) {
    return (struct deadline){clock_now() + span, {check_called_off, mender}};
}

static bool mender_main(void *argument) {
    struct mender *mender = argument;
    bool calls = mender->own > mender->other;
    struct job_id key =
        id_derive(mender->id, ID_FOR_DETOUR, (uint64_t)(calls ? mender->own : mender->other),
                  calls ? mender->other : mender->own);
    struct endpoint endpoint = id_endpoint(&key, mender->addresses);
    struct door door = {0};
    for (int64_t start = clock_now(); check_called_off(mender) == TUTTI_OK;) {
        int64_t pause = (clock_now() - start) / 16 + MILLISECOND;
        pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
        tutti_status status = TUTTI_OK;
        if (calls)
            status = door_dial(&endpoint, key.secret, after(mender, CALL_TIME), &mender->socket);
        else if (door.port != 0 || (status = door_open(&door, endpoint.ports)) == TUTTI_OK)
            status = door_admit(&door, key.secret, after(mender, pause), &mender->socket);
        if (status == TUTTI_OK)
            break;
        if (status != TUTTI_IN_PROGRESS && status != TUTTI_ERR_ABORTED)
            packet_poll(NULL, 0, after(mender, pause));
    }
    door_close(&door);
    if (mender->socket < 0 && !atomic_load(&mender->is_called_off))
        return false;
    atomic_store(&mender->has_ended, true);
    eventfd_write(mender->bell, 1);
    return true;
}

static const struct daemon_ops mender_ops = {"tutti-mender", DAEMON_SERVICE, .run = mender_main};

bool mender_start(struct mender *mender) {
    mender->socket = -1;
    descriptors_reserve_standard();
    mender->is_running = daemon_start(&mender->daemon, &mender_ops, mender) == TUTTI_OK;
    return mender->is_running;
}

int mender_finish(struct mender *mender) {
    if (!mender->is_running)
        return -1;
    atomic_store(&mender->is_called_off, true);
    daemon_join(&mender->daemon);
    mender->is_running = false;
    return mender->socket;
}
