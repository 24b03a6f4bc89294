/* Memory shared between processes, by descriptor and by IPC handle. */
#include <fcntl.h>
#include <unistd.h>

#include "fixture.h"
#include "peer_socket.h"

static void export_and_leave(void) {
    fixture_open();
    CUmemGenericAllocationHandle handle = vmm_create();
    peer_send_allocation(handle);
    CUdeviceptr words = vmm_map(handle);
    OK(cuMemsetD8Async(words, 0, vmm_granularity(), gpu.stream));
    append(gpu.stream, words, 4);
    OK(cuStreamSynchronize(gpu.stream));
    peer_barrier();
    peer_barrier();
    EQUAL(42, peek(words));
    vmm_unmap(words);
    fixture_close();
}

static void memory_outlives_its_exporter(void) {
    pid_t peer = peer_start_connected(export_and_leave);
    fixture_open();
    CUdeviceptr words = peer_import_and_append(2);
    peer_join(peer);
    append(gpu.stream, words, 1);
    OK(cuStreamSynchronize(gpu.stream));
    EQUAL(421, peek(words));
    vmm_unmap(words);
    fixture_close();
}

static void bad_exports_and_imports(void) {
    fixture_open();
    const CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAllocationProp unshareable = vmm_properties();
    unshareable.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    CUmemGenericAllocationHandle handle = 0;
    int descriptor;
    OK(cuMemCreate(&handle, vmm_granularity(), &unshareable, 0));
    FAILS(cuMemExportToShareableHandle(&descriptor, handle, by_descriptor, 0));
    OK(cuMemRelease(handle));
    descriptor = open("/dev/null", O_RDWR);
    FAILS(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, by_descriptor));
    close(descriptor);
    CUipcMemHandle ipc;
    CUdeviceptr mapped = vmm_map(vmm_create()), opened;
    REFUSED(INVALID_VALUE, cuIpcGetMemHandle(&ipc, mapped));
    vmm_unmap(mapped);
    OK(cuIpcGetMemHandle(&ipc, gpu.words));
    FAILS(cuIpcOpenMemHandle(&opened, ipc, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    fixture_close();
}

static void append_through_ipc(void) {
    fixture_open();
    CUipcMemHandle handle;
    CUdeviceptr words = 0, again = 0;
    peer_receive(&handle, sizeof handle);
    OK(cuIpcOpenMemHandle(&words, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(cuIpcOpenMemHandle(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    EQUAL(words, again);
    OK(cuIpcCloseMemHandle(again));
    append(gpu.stream, words, 5);
    OK(cuStreamSynchronize(gpu.stream));
    OK(cuIpcCloseMemHandle(words));
    fixture_close();
}

static void ipc_handles(void) {
    pid_t peer = peer_start_connected(append_through_ipc);
    fixture_open();
    CUipcMemHandle handle = {0};
    OK(cuIpcGetMemHandle(&handle, gpu.words));
    peer_send(&handle, sizeof handle);
    peer_join(peer);
    EQUAL(5, peek(gpu.words));
    fixture_close();
}

const struct test_case sharing_cases[] = {
    CASE(memory_outlives_its_exporter),
    CASE(bad_exports_and_imports),
    CASE(ipc_handles),
    {0},
};
