/* A node of several GPUs and processes: visibility, peer access and resident blocks. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control.h"
#include "fixture.h"
#include "peer_socket.h"

#define SHORT_WAIT_NS UINT64_C(200000000)

static int number_in_uuid(CUdevice device) {
    CUuuid uuid = {0};
    OK(cuDeviceGetUuid_v2(&uuid, device));
    return uuid.bytes[15];
}

static void visible_devices(void) {
    int count = 0;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    EQUAL(2, count);
    EQUAL(5, number_in_uuid(0));
    EQUAL(2, number_in_uuid(1));
}

/* Ordinals 0, 1 and 2 are GPUs 2, 1 and 0, and only GPUs 0 and 1 are linked. */
static void peer_matrix(void) {
    int can = -1;
    OK(cuInit(0));
    OK(cuDeviceCanAccessPeer(&can, 1, 2));
    EQUAL(1, can);
    OK(cuDeviceCanAccessPeer(&can, 0, 2));
    EQUAL(0, can);
    gpu.device = 2;
    CUdeviceptr words = vmm_map(vmm_create());
    EQUAL(CUDA_SUCCESS, vmm_grant(words, 1));
    EQUAL(CUDA_ERROR_INVALID_DEVICE, vmm_grant(words, 0));
    vmm_unmap(words);
}

static uint64_t owner_must_see;

static void own_memory_on_gpu_0(void) {
    fixture_open();
    CUmemGenericAllocationHandle handle = vmm_create();
    peer_send_allocation(handle);
    CUdeviceptr words = vmm_map(handle);
    OK(cuStreamWriteValue64(gpu.stream, words, 4, 0));
    OK(cuStreamSynchronize(gpu.stream));
    peer_barrier();
    peer_barrier();
    EQUAL(owner_must_see, peek(words));
    vmm_unmap(words);
    fixture_close();
}

static void write_from_gpu_1(uint64_t expected) {
    owner_must_see = expected;
    pid_t owner = peer_start_connected(own_memory_on_gpu_0);
    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
    fixture_open();
    CUdeviceptr words = peer_import_and_append(2);
    peer_join(owner);
    vmm_unmap(words);
    fixture_close();
}

static void peer_writes_arrive(void) {
    write_from_gpu_1(42);
}

static void peer_writes_are_lost(void) {
    write_from_gpu_1(4);
}

static void a_hidden_gpu_cannot_be_imported(void) {
    owner_must_see = 4;
    pid_t owner = peer_start_connected(own_memory_on_gpu_0);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    OK(cuInit(0));
    CUmemGenericAllocationHandle handle;
    EQUAL(CUDA_ERROR_INVALID_DEVICE, peer_import_allocation(&handle));
    peer_barrier();
    peer_barrier();
    peer_join(owner);
}

/* Whether all blocks of a grid are resident at once. */
static bool grid_fits(unsigned blocks, uint64_t timeout_ns) {
    for (unsigned i = 0; i < 2 * blocks; i++)
        gpu.pinned[i] = 0;
    launch("grid_barrier", blocks, gpu.stream,
           (struct test_args){gpu.pinned, gpu.pinned, blocks, timeout_ns});
    OK(cuStreamSynchronize(gpu.stream));
    bool arrived = true;
    for (unsigned block = 0; block < blocks; block++)
        arrived &= gpu.pinned[blocks + block] == 1;
    return arrived;
}

static void an_overfull_grid_deadlocks(void) {
    fixture_open();
    EQUAL(3 * TEST_BLOCKS_PER_SM, resident_blocks("grid_barrier"));
    EQUAL(true, grid_fits(resident_blocks("grid_barrier"), LONG_WAIT_NS));
    EQUAL(false, grid_fits(resident_blocks("grid_barrier") + 1, SHORT_WAIT_NS));
    fixture_close();
}

static void spin_in_one_block_until_killed(void) {
    fixture_open();
    launch("grid_barrier", 1, gpu.stream,
           (struct test_args){gpu.pinned, gpu.pinned, 2, 3 * LONG_WAIT_NS});
    while (*(volatile uint64_t *)gpu.pinned == 0)
        usleep(100);
    peer_barrier();
    pause();
}

static void beside_a_spinning_process(bool shares_room) {
    char node[32];
    snprintf(node, sizeof node, "/proc/self/fd/%d", memfd_create("node", 0));
    setenv("CUSIM_NODE", node, 1);
    pid_t spinner = peer_start_connected(spin_in_one_block_until_killed);
    fixture_open();
    unsigned full = resident_blocks("grid_barrier");
    peer_barrier();
    EQUAL(true, grid_fits(full - 1, LONG_WAIT_NS));
    EQUAL(!shares_room, grid_fits(full, shares_room ? SHORT_WAIT_NS : LONG_WAIT_NS));
    EQUAL(0, spinner > 0 ? kill(spinner, SIGKILL) : -1);
    EQUAL(spinner, waitpid(spinner, NULL, 0));
    EQUAL(true, grid_fits(full, LONG_WAIT_NS));
    fixture_close();
}

static void processes_share_room_under_mps(void) {
    beside_a_spinning_process(true);
}

static void processes_have_their_own_room_without_mps(void) {
    beside_a_spinning_process(false);
}

const struct test_case node_cases[] = {
    CASE(visible_devices,
         .settings = "CUDA_VISIBLE_DEVICES=5,GPU-c0de51a0-0000-4000-8000-000000000002,9,1"),
    CASE(peer_matrix,
         .settings = "CUSIM_DEVICES=3 CUSIM_PEERS=110,110,001 CUDA_VISIBLE_DEVICES=2,1,0"),
    CASE(peer_writes_arrive),
    CASE(peer_writes_are_lost, .settings = "CUSIM_LOSE_PEER_WRITES=1"),
    CASE(a_hidden_gpu_cannot_be_imported),
    CASE(an_overfull_grid_deadlocks, .settings = "CUSIM_SMS=3"),
    CASE(processes_share_room_under_mps),
    CASE(processes_have_their_own_room_without_mps, .settings = "CUSIM_MPS=0"),
    {0},
};
