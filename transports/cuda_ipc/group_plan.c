/* A second plan for a group of medium collectives, which runs them side by side.

   Alone, each takes most of the channels, so in a group they would follow each other, and each
   would pay for its own trips. But a peer may make the same calls without a group. So a launch
   carries both plans, and its blocks use this one only if all ranks offer it (Channel::agree). */
#include "base/numbers.h"
#include "cuda_ipc.h"

/* No rank knows the others' lengths in an alltoallv, so it offers only if its own are short. */
#define SHORT_ALLTOALLV_BYTES (32 * KIB)

/* A call takes about this many steps, and sends each byte this often. */
enum { CALL_STEPS = 2, TRIPS = 2 };
enum { MAX_ROUNDS = 4 };

/* What a rank sends or receives. It must be the same on all. */
static size_t bytes_of(const struct cuda_ipc *ipc, const struct call *call) {
    const struct collective_facts *facts = &collectives[call->signature.kind];
    size_t bytes = call->signature.kind == ALLTOALLV ? 4 * KIB : max_size(call->bytes, 1);
    return bytes * (facts->send_shares || facts->recv_shares ? (size_t)ipc->comm.size : 1);
}

size_t group_plan_channels(const struct cuda_ipc *ipc, struct group_plan plan,
                           const struct call *call) {
    size_t channels = plan.rounds * ipc->comm.channels * bytes_of(ipc, call) / plan.bytes;
    return min_size(max_size(channels, 1), ipc->comm.channels);
}

/* The busiest channel's time, in µs: under the plan, or else under `alone`. */
static double longest_channel(const struct submission *submission, struct group_plan plan,
                              const struct coll_work *alone) {
    const struct cuda_ipc *ipc = submission->ipc;
    double loads[MAX_CHANNELS] = {0}, longest = 0;
    for (size_t i = 0, next = 0; i < submission->count; i++) {
        const struct call *call = &submission->calls[i];
        if (call_is_pairwise(call))
            continue;
        size_t channels = alone ? alone++->channels : group_plan_channels(ipc, plan, call);
        double each = plan_microseconds(ipc, CALL_STEPS,
                                        TRIPS * (double)bytes_of(ipc, call) * ipc->comm.channels /
                                            (double)channels);
        for (; channels > 0; channels--, next = next + 1 < ipc->comm.channels ? next + 1 : 0)
            loads[next] += each;
    }
    for (size_t i = 0; i < ipc->comm.channels; i++)
        longest = loads[i] > longest ? loads[i] : longest;
    return longest;
}

struct group_plan group_plan_of(const struct submission *submission,
                                const struct coll_work *colls) {
    const struct cuda_ipc *ipc = submission->ipc;
    struct group_plan best = {0}, plan = {0};

    if (ipc->comm.size == 1 || ipc->comm.doorbells)
        return best;
    for (size_t i = 0, index = 0; i < submission->count; i++) {
        const struct call *call = &submission->calls[i];
        if (call_is_pairwise(call))
            continue;
        if (colls[index++].after_earlier || call->norm ||
            (call->signature.kind == ALLTOALLV && call->bytes > SHORT_ALLTOALLV_BYTES))
            return best;
        plan.bytes += bytes_of(ipc, call);
        plan.digest = digest_add(plan.digest, call->hash);
    }
    /* The agreement takes a step. */
    double least = longest_channel(submission, plan, colls) - ipc->tuning.step_us;
    for (plan.rounds = 1; plan.rounds <= MAX_ROUNDS; plan.rounds++) {
        double longest = longest_channel(submission, plan, NULL);
        if (longest < least) {
            least = longest;
            best = plan;
            best.digest = digest_add(plan.digest, plan.rounds);
        }
    }
    return best;
}
