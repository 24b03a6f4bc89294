# shellcheck shell=bash
# The planted bugs. Every fence that a model names is one too, without being listed here.
#
#     kernel_mutant NAME TESTS FILE OLD NEW [OLD NEW...]
#
# puts each NEW for the one OLD in that file of transports/cuda_ipc. The conformance tests that
# match the pattern TESTS must then fail. `kernel_mutant_when WAY ...` runs them `copy-free`, on
# owned memory, or `paused`, on one GPU without MPS.
#
#     library_mutant NAME DEVICE TESTS FILE OLD NEW [OLD NEW...]
#
# does the same to a file of src, for the tests of tests/device on host or sim.

model_mutant channel.pml zeroing
model_mutant doorbell.pml ring
model_mutant pipe.pml credit
model_mutant pipe.pml loads_are_over

mixed='random program, mixed*' pipelined='random program, pipelined*'
dependent='dependent collectives in a group, mixed*' ring='a ring, and oneself, on one block*'

kernel_mutant 'a step barrier does not wait for flags' "$pipelined" channel.cuh \
    '!has_peer() || await_flag()' 'true'
kernel_mutant 'one shot does not wait for flags' 'senders run ahead, ? ranks' one_shot.cuh \
    'channel.await_flag()' 'true'
kernel_mutant 'one shot does not wait for packet flags' "$mixed" one_shot.cuh \
    '!has_arrived(seen) &&' '!has_arrived(seen = load_flag_pair(packet)) && false &&'
kernel_mutant 'a pipe does not wait for its flag' "$ring" pipes.cuh \
    'FLAG_SAME_STEP(flag, step())' 'FLAG_HASH(flag) == call.hash'
kernel_mutant 'the blocks of a group do not wait for each other' "$dependent" collectives.cuh \
    'grid_barriers.value() != before' 'true'

kernel_mutant 'no __syncthreads before the flags of a step barrier' "$pipelined" channel.cuh \
    '__syncthreads(); /* the whole' '/*'
kernel_mutant 'no __syncthreads at the end of a step' "$pipelined" channel.cuh \
    $'__syncthreads_or(!ok);\n        if (stopped)' '!ok; if (stopped)'
kernel_mutant 'no __syncthreads between the push and the results' 'random program, tiny*' \
    one_shot.cuh '__syncthreads();' ''
kernel_mutant 'no __syncthreads between the collectives of a group' "$dependent" collectives.cuh \
    $'if (channel_is_used)\n' $'if (false)\n'
kernel_mutant 'no __syncthreads before the flags of a pipe' "$ring" pipes.cuh \
    '__syncthreads();' ''

kernel_mutant 'every step uses the same staging buffer' "$pipelined" pipelined.cuh \
    'comm.staging_bytes - written_staging()' '0' 'channel.step % 2' '0'
kernel_mutant 'every step uses the same packets' 'counts next to*' channel.cuh \
    'step % 2 * comm.size' '0'
kernel_mutant 'packets are not zeroed' 'graph replays, *' one_shot.cuh \
    'store_flag_pair(packet, {0, 0});' ''
kernel_mutant 'a pipe ignores its credit' "$ring" pipes.cuh \
    'count - (uint32_t)flag < 2' 'true'

kernel_mutant 'a sum of whole runs leaves out a rank' 'sums of whole runs, two-shot, 3 ranks' reducer.cuh \
    '|| input < ranks' '&& input < 2'
kernel_mutant 'a sender keeps no copy' "$pipelined" pipelined.cuh \
    'keeps && index == 0' 'false'

kernel_mutant_when copy-free "a call ends while peers are in its buffers" "$pipelined" collectives.cuh \
    'channel.close_access();' ';'
kernel_mutant_when paused 'a block resumes at its first iteration' "$pipelined" collectives.cuh \
    'channel.at = at;' 'channel.at = at; channel.at.iteration = 0;'
kernel_mutant_when paused 'a pipe resumes at its first piece' "$ring" pipes.cuh \
    'if (comm.resumes)' 'if (false)'

tracked='random program of tracked memory, *'
for device in host sim; do
    library_mutant 'hazards are not tracked' "$device" "$tracked" buffer/tracker.c \
        'if (stream->ref.identity.capture != ref->identity.capture)' 'if (stream)'
    library_mutant 'a write does not wait for reads' "$device" "$tracked" buffer/tracker.c \
        '(read ? read : write)' '(false && read ? read : write)'
done
library_mutant 'an asynchronous free does not wait' host "$tracked" buffer/allocation.c \
    'TRY(ranges_acquire(&(struct range_use){*range, true}, 1, &ref));' ''
library_mutant 'a read makes a write forgotten' host 'hazards of ranges*' buffer/tracker.c \
    'writes <= use->writes' 'writes <= 1'
library_mutant 'readers wait for each other' host 'hazards of ranges*' buffer/tracker.c \
    'if (!access.writes)' 'if (false)'
library_mutant 'queued calls lose their order' host 'queued collectives*' device/host/queue.c \
    'ends[kind][peer] = end;' 'ends[kind][peer] = (struct work_point){0};'
