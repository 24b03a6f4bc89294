/* The blocks that run a launch's collectives. */
#pragma once

#include "device/cuda/counter.cuh"
#include "direct.cuh"
#include "one_shot.cuh"
#include "pipelined.cuh"

/* Returns once every job block has come here, or the lane has stopped. */
DEVICE void meet_job_blocks(const launch &launch, unsigned block, Lane &lane) {
    const ipc_link &link = launch.link;
    bool ok = true;
    __syncthreads();
    if (threadIdx.x == 0) {
        JointCounter meetings(&scratch_of(link, link.rank)->meetings);
        uint64_t &before = lane.at.meetings;
        if (!lane.resumed) {
            /* Releases the block's results. Pairs with the other blocks' acquire load in `value`.
             */
            fence_gpu();
            before = meetings.raise(1, launch.job_blocks, block);
        }
        ok = wait_until(link, lane.call, OWN_BLOCKS, [&] { return meetings.value() != before; });
        if (link.bells && ok && !lane.resumed)
            ring(link, link.rank, link.bell);
    }
    lane.stopped = __syncthreads_or(!ok);
    lane.resumed = false;
}

DEVICE void swap_scalars(const Task &task) {
    const scalar &own = task.work.scalar;
    auto write = [&](int) {
        uint2 read = own.address
                         ? load_pair((const char *)own.address, element_bytes(task.flow.type))
                         : uint2{};
        return note{own.bits | bit_cast<uint64_t>(read), 0};
    };
    task.lane.swap_notes(block_shared<Shared>().notes, write, [&](int rank, note theirs) {
        if (task.link.may_pause)
            task.lane.kept_scalars()[rank] = theirs.value;
        return true;
    });
}

DEVICE void recall_scalars(const Task &task) {
    if ((int)threadIdx.x < task.link.size)
        block_shared<Shared>().notes[threadIdx.x].value = task.lane.kept_scalars()[threadIdx.x];
    __syncthreads();
}

/* Checks each pair's length, and gives the longest of all. */
DEVICE size_t swap_lengths(const Task &task) {
    note *notes = block_shared<Shared>().notes;
    auto write = [&](int rank) { return note{task.outgoing(rank).bytes, task.flow.bytes}; };
    task.lane.swap_notes(notes, write, [&](int rank, note theirs) {
        size_t expected = task.incoming(rank).bytes;
        if (theirs.value != expected)
            report_fault(task.link, task.lane.call, FAULT_LENGTH, rank, theirs.value, expected);
        return theirs.value == expected;
    });
    size_t longest = 0;
    for (int rank = 0; rank < task.link.size; rank++)
        longest = notes[rank].longest > longest ? notes[rank].longest : longest;
    return longest;
}

/* Takes the step that some calls need before their data, unless an earlier attempt has. */
DEVICE void swap_preliminaries(const Task &task) {
    progress &at = task.lane.at;
    bool scaled = task.flow.op == OP_SCALED_SUM;
    if (at.phase > PHASE_NOTES) {
        if (scaled)
            recall_scalars(task);
        return;
    }
    at.longest = task.flow.own_lengths ? swap_lengths(task) : task.flow.bytes;
    if (scaled)
        swap_scalars(task);
    if (!task.lane.stopped)
        at.phase = PHASE_OPENING;
}

template <class Known> DEVICE void make_offer(const Task &task, const zcopy_desc &own) {
    Lane &lane = task.lane;
    size_t longest = lane.at.longest, piece = task.work.piece, lanes = task.work.lanes;
    bool agreed = Direct(task).agree(own);
    if (lane.stopped)
        return;
    if (task.flow.own_lengths && lanes * piece > longest)
        lanes = (longest + piece - 1) / piece;
    if (agreed)
        Direct(task).do_chores<Known>(lanes);
    lane.at.phase = agreed ? PHASE_CLOSING : PHASE_STAGING;
}

template <class Known> DEVICE void run_large_task(const Task &task, const zcopy_desc *own_offer) {
    Lane &lane = task.lane;
    if ((size_t)task.part * task.work.piece >= lane.at.longest)
        return;
    if constexpr (Known::offering)
        if (own_offer && lane.at.phase == PHASE_OPENING)
            make_offer<Known>(task, *own_offer);
    if (lane.stopped)
        return;
    if (lane.at.phase == PHASE_CLOSING)
        lane.close_access();
    else
        Pipelined(task).run<Known>();
}

template <class Known>
DEVICE void run_task(const Task &task, const zcopy_desc *own_offer, bool lane_is_used) {
    if (lane_is_used)
        __syncthreads(); /* the last job's final reads come before this one's first flag */
    swap_preliminaries(task);
    if (task.lane.stopped)
        return;
    if constexpr (Known::one_shot)
        if (task.work.one_shot)
            OneShot(task).run<Known>(lane_is_used || task.flow.op == OP_SCALED_SUM);
    if constexpr (Known::large)
        if (!task.work.one_shot)
            run_large_task<Known>(task, own_offer);
}

/* Block b keeps one lane for the whole launch: the b-th from the one where its first job starts. */
DEVICE Lane take_lane(const launch &launch, unsigned block, unsigned job_count) {
    const ipc_link &link = launch.link;
    Shared &shared = block_shared<Shared>();
    progress at = link.resumes ? Lane::header_of(link, link.rank, block)->paused_at : progress{};
    /* Which lane this is depends on the count of calls. Loading every lane's steps beside that
       count saves a round trip to memory. */
    if (threadIdx.x < link.lanes)
        shared.steps[threadIdx.x] = Lane::header_of(link, link.rank, threadIdx.x)->steps;
    if (threadIdx.x == blockDim.x - 1) {
        uint64_t failed = load_flag(&faults_of(link)->failed);
        /* The count has 48 bits, which last for years of back-to-back calls. */
        shared.calls =
            link.resumes
                ? at.calls
                : JointCounter(&faults_of(link)->calls).raise(job_count, launch.job_blocks, block);
        shared.lane = (uint32_t)((shared.calls + block) % link.lanes);
        shared.failed = failed;
    }
    __syncthreads();
    Lane lane(link, shared.lane, shared.steps[shared.lane]);
    lane.stopped = shared.failed;
    lane.resumed = link.resumes;
    lane.at = at;
    lane.at.calls = shared.calls;
    return lane;
}

/* False if it stopped before the end. */
template <class Known>
DEVICE bool run_jobs(const launch &launch, unsigned block, const job *jobs, unsigned job_count,
                     const char *work) {
    const ipc_link &link = launch.link;
    Lane lane = take_lane(launch, block, job_count);
    progress &at = lane.at;
    uint32_t part = link.resumes ? (block + link.lanes - at.job % link.lanes) % link.lanes : block;
    bool lane_is_used = false;
#pragma unroll 1
    while (at.job < job_count && !lane.stopped) {
        const job &next = jobs[at.job];
        lane.call = {at.calls + at.job + 1, next.hash};
        if (at.phase == PHASE_MEETING) {
            if (next.after_earlier)
                meet_job_blocks(launch, block, lane);
            if (lane.stopped)
                break;
            at.phase = PHASE_NOTES;
        }
        if (part < next.lanes) {
            lane.leads = part == 0;
            const extent *table = next.table_at ? (const extent *)(work + next.table_at) : nullptr;
            run_task<Known>({link, next, next.flow, table, lane, part},
                            next.offer_at ? (const zcopy_desc *)(work + next.offer_at) : nullptr,
                            lane_is_used);
            lane_is_used = true;
        }
        if (lane.stopped)
            break;
        at = {at.calls, 0, 0, at.job + 1, PHASE_MEETING, 0};
        part = (part == 0 ? link.lanes : part) - 1;
    }
    lane.save(block);
    if (!lane.stopped)
        return true;
    if constexpr (Known::offering)
        if (!link.may_pause && at.phase >= PHASE_OPENING && jobs[at.job].offer_at)
            lane.revoke_access();
    hold_if_failed(link);
    return false;
}
