/* Host memory, where work is finished as soon as it is issued, unless it has a stream. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/common/fail.h"
#include "device.h"

_Thread_local struct device device;

static void *allocate_pages(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, sysconf(_SC_PAGESIZE), bytes))
        fail("cannot allocate %zu bytes of host memory; lower --maxbytes", bytes);
    return memory;
}

static void copy(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

static const void *download(const void *from, size_t bytes) {
    (void)bytes;
    return from;
}

static size_t resident_bytes(void) {
    char line[128] = "", *rest;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    bool is_read = fgets(line, sizeof line, file);
    fclose(file);
    rest = strchr(line, ' ');
    return is_read && rest ? strtoull(rest, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}

static void do_nothing(void) {}

static void wait_for_stream(void) {
    require_tutti(tutti_stream_synchronize(device.context, device.stream));
}

void device_host_open_stream(void) {
    tutti_device *host;
    require_tutti(tutti_device_open(TUTTI_HOST, &host));
    require_tutti(tutti_stream_create(host, &device.stream));
    device.context = host;
    device.wait = wait_for_stream;
}

void device_host_close_stream(void) {
    require_tutti(tutti_stream_destroy(device.context, device.stream));
    tutti_device_close(device.context);
    device_open_host();
}

void device_open_host(void) {
    device = (struct device){
        .identity = {.ordinal = TUTTI_HOST, .name = "host memory"},
        .allocate = allocate_pages,
        .release = free,
        .copy = copy,
        .upload = copy,
        .download = download,
        .wait = do_nothing,
        .bytes_in_use = resident_bytes,
        .close = do_nothing,
        .make_current = do_nothing,
    };
}
