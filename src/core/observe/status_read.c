/* Reads a process's status page from outside, and trusts nothing in it. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tutti/version.h>

#include "base/descriptors.h"
#include "core/observe/status_page.h"

/* Control characters could drive a terminal. In UTF-8 those above 127 start with 0xc2. */
static void make_printable(char *text, size_t bytes) {
    text[bytes - 1] = '\0';
    for (unsigned char *at = (unsigned char *)text; *at; at++)
        if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = '?';
}

/* No other file of the process is ever opened. */
static int open_page(DIR *descriptors) {
    enum { FLAGS = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK };
    static const char wanted[] = "/memfd:" STATUS_NAME " (deleted)";
    char target[sizeof wanted];
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        ssize_t length = readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target);
        if (length < 0 && errno == EACCES)
            return -1;
        if (length == sizeof wanted - 1 && memcmp(target, wanted, (size_t)length) == 0)
            return openat(dirfd(descriptors), entry->d_name, FLAGS);
    }
    return errno = ENOENT, -1;
}

/* The seal keeps the mapping from faulting. A page that is still being made counts as none. */
static tutti_status map_checked(int pid, int descriptor, const struct status_page **mapped) {
    struct stat facts;
    struct {
        char version[sizeof(*mapped)->version];
        uint64_t entry_bytes;
    } head = {0};
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(descriptor, &facts) < 0 ||
        pread(descriptor, &head, sizeof head, 0) != sizeof head || head.entry_bytes == 0)
        return TUTTI_OK;
    make_printable(head.version, sizeof head.version);
    if (strncmp(head.version, tutti_version(), sizeof head.version - 1) != 0 ||
        head.entry_bytes != sizeof(struct status_entry) || facts.st_size != sizeof **mapped)
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "process %d runs another build of Tutti (version %s; this is %s), so use the "
                    "tutti command that came with it",
                    pid, head.version, tutti_version());
    void *address = mmap(NULL, sizeof **mapped, PROT_READ, MAP_SHARED, descriptor, 0);
    if (address == MAP_FAILED)
        return error_from_errno("map a process's status");
    *mapped = address;
    return TUTTI_OK;
}

tutti_status status_page_map(int pid, const struct status_page **mapped) {
    struct stat facts;
    *mapped = NULL;
    descriptors_reserve_standard();
    if (stat(phrase_of("/proc/%d", pid).text, &facts) < 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "there is no process %d", pid);
    if (facts.st_uid != geteuid())
        return FAIL(TUTTI_ERR_USAGE, "process %d belongs to user %u, who alone may see its status",
                    pid, (unsigned)facts.st_uid);
    DIR *descriptors = opendir(phrase_of("/proc/%d/fd", pid).text);
    int descriptor = descriptors ? open_page(descriptors) : -1;
    tutti_status status = descriptor >= 0 ? map_checked(pid, descriptor, mapped) : TUTTI_OK;
    if (descriptor < 0 && (!descriptors || errno != ENOENT))
        status =
            FAIL(TUTTI_ERR_USAGE, "process %d does not let this user see its descriptors: %m", pid);
    descriptor_close(&descriptor);
    if (descriptors)
        closedir(descriptors);
    return status;
}

void status_page_unmap(const struct status_page *page) {
    if (page)
        munmap((void *)page, sizeof *page);
}

void status_read_identity(const struct status_entry *entry, struct status_identity *identity) {
    seqlock_read(entry->identity, identity, sizeof *identity);
    if (identity->local_size < 0 || identity->local_size > TUTTI_MAX_NODE_RANKS ||
        identity->size < identity->local_size)
        *identity = (struct status_identity){0};
    for (int local = 0; local < identity->local_size; local++)
        if (identity->peers[local].rank < 0 || identity->peers[local].rank >= identity->size)
            *identity = (struct status_identity){0};
    make_printable(identity->name, sizeof identity->name);
    make_printable(identity->device, sizeof identity->device);
}

void status_read_waits(const struct status_entry *entry, struct status_waits *report) {
    seqlock_read(entry->report, report, sizeof *report);
    report->beat_at = report->beat_at > 0 ? report->beat_at : 0;
    make_printable(report->reason, sizeof report->reason);
    for (struct status_wait *wait = report->waits; wait < report->waits + 2; wait++) {
        make_printable(wait->name.text, sizeof wait->name.text);
        wait->since = wait->since < 0 || wait->since > report->beat_at ? 0 : wait->since;
    }
}

void status_read_row(const struct status_page *page, int rank, int ranks, struct status_row *row) {
    const int64_t century_ms = INT64_C(1) << 42;
    struct summary *summary = &row->summary;
    seqlock_read(page->rows[rank], row, sizeof *row);
    make_printable(summary->call, sizeof summary->call);
    make_printable(row->host, sizeof row->host);
    summary->waited_ms = time_clamp(summary->waited_ms, 0, century_ms);
    summary->wait_ms = time_clamp(summary->wait_ms, 0, century_ms);
    row->rank = (int32_t)time_clamp(row->rank, 0, INT32_MAX - 1);
    for (int32_t *each = summary->awaited; each < summary->awaited + SUMMARY_AWAITED; each++)
        *each = *each >= 0 && *each < ranks ? *each : NO_RANK;
}

const struct status_entry *status_find_entry(const struct status_page *page, uint64_t key) {
    for (uint32_t index = 0; page && key && index < status_page_top(page); index++)
        if (status_key_of(&page->entries[index]) == key)
            return &page->entries[index];
    return NULL;
}
