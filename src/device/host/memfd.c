/* Sealed, nameless shared memory. */
#include "device/host/memfd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

tutti_status memfd_open(size_t bytes, int *descriptor) {
    return memfd_open_named("tutti", bytes, descriptor);
}

tutti_status memfd_open_named(const char *name, size_t bytes, int *descriptor) {
    struct rlimit limit;
    *descriptor = -1;
    /* Going past it would raise a signal. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return FAIL(TUTTI_ERR_NO_MEMORY,
                    "%zu bytes of shared memory are more than ulimit -f allows", bytes);
    *descriptor = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*descriptor < 0)
        return error_from_errno("create shared memory");
    if (ftruncate(*descriptor, (off_t)bytes) == 0 &&
        fcntl(*descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return TUTTI_OK;
    tutti_status status = error_from_errno("size shared memory");
    close(*descriptor);
    *descriptor = -1;
    return status;
}

tutti_status memfd_map(int descriptor, size_t bytes, void **address) {
    void *mapped = mmap(*address, bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | (*address ? MAP_FIXED : 0), descriptor, 0);
    if (mapped == MAP_FAILED)
        return error_from_errno("map shared memory");
    *address = mapped;
    return TUTTI_OK;
}

tutti_status memfd_map_view(int descriptor, size_t bytes, void **view) {
    void *mapped = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (mapped == MAP_FAILED)
        return error_from_errno("map shared memory");
    *view = mapped;
    return TUTTI_OK;
}

/* A page of the view shows the shared one until it is first written. So the view replaces the
   mapping before anything is copied, and no write of another thread is lost. */
tutti_status memfd_unshare(char *shared, char *view, size_t view_bytes, size_t offset,
                           size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t start = round_down(offset, page), end = round_up(offset + bytes, page);
    munmap(view, start);
    munmap(view + end, view_bytes - end);
    /* After mlockall, making it writable would copy it at once. */
    munlock(view + start, end - start);
    if (mprotect(view + start, end - start, PROT_READ | PROT_WRITE) != 0 ||
        mremap(view + start, end - start, end - start, MREMAP_MAYMOVE | MREMAP_FIXED,
               shared + start) == MAP_FAILED) {
        tutti_status status = error_from_errno("make shared memory private");
        munmap(view + start, end - start);
        return status;
    }
    for (size_t at = start; at < end; at += page)
        __atomic_fetch_add((volatile char *)shared + at, 0, __ATOMIC_RELAXED);
    return TUTTI_OK;
}
