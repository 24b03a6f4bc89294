/* The socket between a case and its peer. */
#include "peer_socket.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fixture.h"

static int ends[2], own_end;
static void (*peer_body)(void);

static void keep_end(int index) {
    own_end = ends[index];
    close(ends[!index]);
}

static void run_peer(void) {
    keep_end(1);
    peer_body();
}

pid_t peer_start_connected(void (*body)(void)) {
    EQUAL(0, socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    peer_body = body;
    pid_t peer = peer_start(run_peer);
    keep_end(0);
    return peer;
}

void peer_send(const void *bytes, size_t size) {
    EQUAL(size, send(own_end, bytes, size, MSG_NOSIGNAL));
}

void peer_receive(void *bytes, size_t size) {
    EQUAL(size, recv(own_end, bytes, size, 0));
}

void peer_barrier(void) {
    char byte = 0;
    peer_send(&byte, 1);
    peer_receive(&byte, 1);
}

/* Sends `descriptor`, or if that is -1 receives one. */
static int pass_descriptor(int descriptor) {
    char byte = 0;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = (struct cmsghdr *)control;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &descriptor, sizeof(int));
    EQUAL(1, descriptor < 0 ? recvmsg(own_end, &message, 0) : sendmsg(own_end, &message, 0));
    memcpy(&descriptor, CMSG_DATA(header), sizeof(int));
    return descriptor;
}

void peer_send_allocation(CUmemGenericAllocationHandle handle) {
    int descriptor = -1;
    OK(cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                    0));
    if (descriptor >= 0)
        close(pass_descriptor(descriptor));
}

CUresult peer_import_allocation(CUmemGenericAllocationHandle *handle) {
    int descriptor = pass_descriptor(-1);
    CUresult result = cu.cuMemImportFromShareableHandle(handle, (void *)(intptr_t)descriptor,
                                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    EQUAL(0, close(descriptor)); /* the driver does not take it over */
    return result;
}

CUdeviceptr peer_import_and_append(unsigned digit) {
    CUmemGenericAllocationHandle handle = 0;
    EQUAL(CUDA_SUCCESS, peer_import_allocation(&handle));
    CUdeviceptr words = vmm_map(handle);
    peer_barrier();
    append(gpu.stream, words, digit);
    OK(cuStreamSynchronize(gpu.stream));
    peer_barrier();
    return words;
}
