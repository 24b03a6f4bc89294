# shellcheck shell=bash
# The planted bugs. Every fence that a model names is one too, without being listed here.
#
#     kernel_mutant NAME TRIALS FILE OLD NEW [OLD NEW...]
#
# puts each NEW for the one OLD in that file of transports/cuda_ipc. The conformance trials that
# match the pattern TRIALS must then fail.

model_mutant lane.pml zeroing
model_mutant pipe.pml credit
model_mutant pipe.pml loads_are_over

mixed='random program, mixed*' pipelined='random program, pipelined*'
dependent='dependent collectives in a group, mixed*' ring='a ring, and oneself, on one block*'

kernel_mutant 'an exchange does not wait for flags' "$pipelined" lane.cuh \
    'ok = await_flag();' ''
kernel_mutant 'one shot does not wait for flags' 'senders run ahead, ? ranks' one_shot.cuh \
    'lane.await_flag()' 'true'
kernel_mutant 'one shot does not wait for marks' "$mixed" one_shot.cuh \
    '!has_mark(seen) &&' '!has_mark(seen = load_flag_pair(line)) && false &&'
kernel_mutant 'a pipe does not wait for its flag' "$ring" pipes.cuh \
    'FLAG_SAME_STEP(flag, step())' 'FLAG_HASH(flag) == call.hash'
kernel_mutant 'the blocks of a group do not wait for each other' "$dependent" jobs.cuh \
    'meetings.value() != before' 'true'

kernel_mutant 'no __syncthreads before the flags of an exchange' "$pipelined" lane.cuh \
    '__syncthreads();' ''
kernel_mutant 'no __syncthreads at the end of a step' "$pipelined" lane.cuh \
    $'__syncthreads_or(!ok);\n        step++;' '!ok; step++;'
kernel_mutant 'no __syncthreads between the push and the results' 'random program, tiny*' \
    one_shot.cuh '__syncthreads();' ''
kernel_mutant 'no __syncthreads between the jobs of a group' "$dependent" jobs.cuh \
    $'if (lane_is_used)\n' $'if (false)\n'
kernel_mutant 'no __syncthreads before the flags of a pipe' "$ring" pipes.cuh \
    '__syncthreads();' ''

kernel_mutant 'every step uses the same stage' "$pipelined" pipelined.cuh \
    'link.stage_bytes - written_stage()' '0' 'lane.step % 2' '0'
kernel_mutant 'every step uses the same lines' 'counts next to*' lane.cuh \
    'step % 2 * link.size' '0'
kernel_mutant 'lines are not zeroed' 'graph replays, *' one_shot.cuh \
    'store_flag_pair(line, {0, 0});' ''
kernel_mutant 'a pipe ignores its credit' "$ring" pipes.cuh \
    'count - (uint32_t)flag < 2' 'true'
