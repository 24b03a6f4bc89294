# shellcheck shell=bash
# The planted bugs. Every fence that a model names is one too, without being listed here.
#
#     kernel_mutant NAME TESTS FILE OLD NEW [OLD NEW...]
#
# puts each NEW for the one OLD in that file of transports/cuda_ipc, or of src/device/cuda. The
# conformance tests that match the pattern TESTS must then fail. `kernel_mutant_when WAY ...` runs
# them `copy-free`, on owned memory, or `paused`, on one GPU without MPS.
#
#     library_mutant NAME WHERE SUITE TESTS FILE OLD NEW [OLD NEW...]
#
# does the same to any C file of the library, for the tests of tests/SUITE. WHERE is `host`, `sim`,
# `nodes` (2+2, on the example plug-in) or `twelve-nodes`. The suite `unit` takes one name with `*`.

model_mutant channel.pml zeroing
model_mutant doorbell.pml ring
model_mutant pipe.pml credit
model_mutant pipe.pml loads_are_over

mixed='random program, mixed*' pipelined='random program, pipelined*'
dependent='dependent collectives in a group, mixed*' ring='a ring, and oneself, on one block*'

channel=device/cuda/channel.cuh absent='data that looks absent*'

kernel_mutant 'a step barrier does not wait for flags' "$pipelined" "$channel" \
    'return !has_peer() || await_flag();' 'return true;'
kernel_mutant 'a step of packets does not wait for flags' 'senders run ahead, ? ranks' "$channel" \
    ': !has_peer() || await_flag()' ': true'
kernel_mutant 'a take does not wait for packets' "$mixed" "$channel" \
    'is_whole || polls > QUICK_POLLS' 'true'
kernel_mutant 'a pipe does not wait for its flag' "$ring" pipes.cuh \
    'FLAG_SAME_STEP(flag, step())' 'FLAG_HASH(flag) == call.hash'
kernel_mutant 'the blocks of a group do not wait for each other' "$dependent" "$channel" \
    'barriers.value() != before' 'true'

kernel_mutant 'no __syncthreads before the flags of a step barrier' "$pipelined" "$channel" \
    '__syncthreads(); /* the whole' '/*'
kernel_mutant 'no __syncthreads at the end of a step' "$pipelined" "$channel" \
    '__syncthreads_or(!ok) != 0' '!ok'
kernel_mutant 'no __syncthreads between the collectives of a group' "$dependent" collectives.cuh \
    '__syncthreads(); /* the last' '/*'
kernel_mutant 'no __syncthreads before the flags of a pipe' "$ring" pipes.cuh \
    '__syncthreads();' ''

kernel_mutant 'every step uses the same staging buffer' "$pipelined" "$channel" \
    'comm.staging_bytes - written_staging()' '0' 'number % 2 * comm.staging_bytes' '0'
kernel_mutant 'every step uses the same packets' 'counts next to*' "$channel" \
    '2 * at.channel + number % 2' '2 * at.channel'
kernel_mutant 'packets are not zeroed' 'graph replays, *' "$channel" \
    'store_flag_pair(packet + i * stride, {0, 0});' ';'
kernel_mutant 'a word that looks absent is not marked' "$absent" "$channel" \
    '!is_surely_whole(with_key(pack)) &&' 'false &&'
kernel_mutant 'markers are not zeroed' "$absent" "$channel" \
    'store_flag_byte(marker, 0);' ';'
kernel_mutant 'a group leaves the next call on the wrong channel' 'ranks group differently, mixed*' \
    collectives.cuh 'launch.colls, launch.advance}' 'launch.colls, 0}'
kernel_mutant 'a small group leaves the next call on the wrong channel' 'one rank groups small*' \
    packet_kernels.cu 'launch.colls, launch.advance}' 'launch.colls, 0}'
kernel_mutant 'groups that start at different calls agree on a plan' 'equal groups at*' "$channel" \
    'digest + block_shared<BlockShared>().calls' 'digest'
kernel_mutant 'a group keeps its own plan when the peers have agreed' 'medium calls in a group, 3*' \
    collectives.cuh 'colls += launch.group_plan_at;' 'colls += launch.comm.rank ? launch.group_plan_at : 0;'
kernel_mutant 'a pipe ignores its credit' "$ring" pipes.cuh \
    'count - (uint32_t)flag < 2' 'true'

kernel_mutant 'a sum of whole runs leaves out a rank' 'sums of whole runs, two-shot, 3 ranks' sums.cuh \
    '|| rank < ranks' ''
kernel_mutant 'results share the packets of the inputs' 'medium allreduces*' algorithms/two_shot_allreduce.cuh \
    'are_results * comm.size + sender' 'sender'
kernel_mutant 'a sender keeps no copy' "$pipelined" algorithms/pipelined.cuh \
    'keeps && index == 0' 'false'
kernel_mutant 'an unaligned copy drops its last bytes' 'a different misalignment*' device/cuda/access.cuh \
    'has_tail = end + lane < bytes' 'has_tail = end + lane < bytes - 1'

kernel_mutant_when copy-free "a call ends while peers are in its buffers" 'one call at a time*' \
    algorithms/zcopy.cuh 'channel.end_zcopy();' ';'
kernel_mutant_when paused 'a block resumes at its first step' "$pipelined" "$channel" \
    'replaying && waits < at.waits' 'false'
kernel_mutant_when paused 'a block forgets the scalars when it pauses' 'scaled sums, pipelined*' "$channel" \
    'keep(KEPT_VALUES, theirs);' ';'
kernel_mutant_when paused 'a pipe resumes at its first piece' "$ring" pipes.cuh \
    'if (comm.resumes)' 'if (false)'

tracked='random program of tracked memory, *'
for device in host sim; do
    library_mutant 'hazards are not tracked' "$device" device "$tracked" src/buffer/tracker.c \
        'if (stream->ref.identity.capture != ref->identity.capture)' 'if (stream)'
    library_mutant 'a write does not wait for reads' "$device" device "$tracked" src/buffer/tracker.c \
        '(read ? read : write)' '(false && read ? read : write)'
done
library_mutant 'an asynchronous free does not wait' host device "$tracked" src/buffer/allocation.c \
    'TRY(ranges_acquire(&(struct range_use){*range, true}, 1, &ref));' ''
library_mutant 'a read makes a write forgotten' host device 'hazards of ranges*' src/buffer/tracker.c \
    'writes <= use->writes' 'writes <= 1'
library_mutant 'readers wait for each other' host device 'hazards of ranges*' src/buffer/tracker.c \
    'if (!access.writes)' 'if (false)'
library_mutant 'queued calls lose their order' host device 'queued collectives*' src/device/host/queue.c \
    'ends[kind][peer] = end;' 'ends[kind][peer] = (struct work_point){0};'

# src/control
library_mutant 'the handshake accepts a wrong proof' host unit 'a_key_with_one_wrong_bit*' \
    src/control/sock/handshake.c 'has_magic && message->proof == proof_of(conn, key)' 'has_magic'
library_mutant 'a proof does not cover the nonces' host unit 'reflected_and_replayed*' \
    src/control/sock/handshake.c 'memcpy(text.nonces, handshake->nonces, sizeof text.nonces);' ''
library_mutant 'a vote ignores a failing rank' host buffers 'bad imports*' \
    src/control/oob/oob.c 'own.status != TUTTI_OK ? rank' 'rank == 0 && own.status != TUTTI_OK ? rank'
library_mutant 'a failure is not sent on the links' nodes failures 'abort: of idle ranks*' \
    src/control/oob/links.c 'link->is_up && !link->has_failure' 'false'
library_mutant 'links are not repaired' twelve-nodes failures 'nodes: an abort after all partners*' \
    src/control/oob/links.c 'peers->repairs_links = peers->contacts != NULL;' ''
library_mutant 'a node that has voted counts for neither side' host unit 'only_an_orderly_end*' \
    src/control/oob/links.c 'error == EPIPE && !link->has_voted' 'error == EPIPE'
library_mutant 'a departure is sent before the failure' host unit 'a_failure_is_passed_on*' \
    src/control/health/news.c 'links_send_failure(peers);' '' 'links_update(peers);' '' \
    'link->has_news = link->is_up;' 'link->has_news = link->is_up; links_update(peers);'
library_mutant 'a diagnosis blames the majority' host failures 'mismatch: groups by count*' \
    src/control/health/analysis.c 'spares_most ? find_group(analysis, true)' \
    'spares_most ? find_group(analysis, false)'
library_mutant 'a minority of the nodes may shrink' twelve-nodes shrink '*a partition that cuts the first*' \
    src/control/shrink/quorum.c 'if (node_set_prevails(present, *absent))' 'if (true)'

# src/core
library_mutant 'the shares of a call leave out its end' host conformance 'fewer elements than ranks, pipelined*' \
    src/core/call.c 'divide_up(flow->bytes, (size_t)flow->receivers.count)' \
    'flow->bytes / (size_t)flow->receivers.count'
library_mutant 'a failed communicator takes calls' host failures 'mismatch: small counts*' \
    src/core/submit.c 'return status == TUTTI_OK ? settle(comm, record_and_submit(comm, call, 1, NULL)) : status;' \
    'return status == TUTTI_OK ? settle(comm, record_and_submit(comm, call, 1, NULL)) : TUTTI_OK;'
library_mutant 'a group does not wait for its other streams' sim conformance '*group*stream*' \
    src/core/submit.c 'TRY(join_streams(device, calls, count, false));' ''
library_mutant 'tutti_comm_wait does not wait' sim conformance 'random program, mixed*' \
    src/core/submit.c '== TUTTI_IN_PROGRESS &&' '== TUTTI_IN_PROGRESS && false &&'
library_mutant 'the net route drops the last byte of a message' nodes conformance 'a ring, and oneself*' \
    src/core/net/label.c 'call->bytes, true' 'call->bytes - (call->bytes > 0), true'
library_mutant 'the net route blames only the sender' nodes failures 'mismatch: send and receive types*' \
    src/core/net/label.c 'expected->receiver}, 2' 'expected->receiver}, 1'

# transports/shm
library_mutant 'a flag carries only its own call' host shm 'run ahead: a mismatch*' \
    transports/shm/steps.c 'shm->history * HISTORY_FACTOR + call->hash' 'call->hash'
library_mutant 'a root overruns its ring' host conformance 'senders run ahead*' \
    transports/shm/steps.c '++shm->step - shm->agreed < STEP_SLOTS' '++shm->step | 1'
library_mutant 'a receiver accepts a buffer that was given back' host shm 'single copy: the sender gives up*' \
    transports/shm/peer_memory.c '!atomic_load(&peers->state->is_failure_claimed)' 'true'
library_mutant 'a step ignores the hash of the call' host failures 'mismatch: operations*' \
    transports/shm/steps.c 'shm->history * HISTORY_FACTOR + call->hash' '1'
library_mutant 'a receive ignores the hash of its send' host failures 'mismatch: send and receive types*' \
    transports/shm/pipes.c 'if (FLAG_HASH(flag) != call->hash)' 'if (false)'
library_mutant 'a send overruns its pipe' host conformance 'a ring of 21 MB*' \
    transports/shm/pipes.c 'end->count - load_consumed(end) == PIPE_SLOTS' 'false'
library_mutant 'a wait misses a rank that has left' host failures 'departure: before a small call*' \
    transports/shm/wait.c 'rank_set_has(&missing->left, (int)fault.peer)' 'false'
library_mutant 'pair buffers are not swapped' host shm 'streaming: three*' \
    transports/shm/pieces.c 'shm->pair_buffers_swapped ^= task->in_pair_buffers;' ''
library_mutant 'a stopped peer may write after a failure' host failures 'late peer: stopped in an allreduce*' \
    transports/shm/zcopy.c 'else if (desc.recv_serial && call->recv_bytes > 0)' 'else if (false)'
library_mutant 'a wide call does not wait for late peers' sim sharing 'late peers: a large*' \
    transports/cuda_ipc/arrival.c 'ipc->last_wide_launch > PAUSE' 'ipc->last_wide_launch < 0'
library_mutant 'a kernel stays in a green context that is too small' sim sharing 'green contexts*' \
    src/device/cuda/launch.c 'return multiprocessors &&' 'return false &&'
library_mutant "a norm's further buffers do not order a group" sim conformance 'norm: dependent*' \
    transports/cuda_ipc/batch.c '#include "core/footprint.h"' \
    $'#include "core/call.h"\n#define NORM_RESIDUAL NORM_ROLES\n#include "core/footprint.h"'
library_mutant "a group does not copy a norm's arguments" host conformance 'norm: dependent*' \
    src/core/call.c 'memcpy(room, call->norm, sizeof *call->norm)' 'call->norm'
