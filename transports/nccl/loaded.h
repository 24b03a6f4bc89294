/* The shared objects that the process has loaded. */
#ifndef NCCL_LOADED_H
#define NCCL_LOADED_H

#include <limits.h>
#include <link.h>
#include <stdbool.h>

#include <tutti/status.h>

#define NCCL_SONAME "libnccl.so.2"

static inline const ElfW(Phdr) * loaded_segment(const struct dl_phdr_info *object, unsigned type) {
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    return NULL;
}

/* The first entry with this tag after `earlier`, or from the start if that is NULL. */
static inline const ElfW(Dyn) *
    loaded_entry(const struct dl_phdr_info *object, int tag, const ElfW(Dyn) * earlier) {
    const ElfW(Phdr) *segment = loaded_segment(object, PT_DYNAMIC);
    if (!segment)
        return NULL;
    const ElfW(Dyn) *entry = earlier ? earlier + 1 : (void *)(object->dlpi_addr + segment->p_vaddr);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry : NULL;
}

/* The loader turns these offsets into addresses, except in a section that is read-only. */
static inline const void *loaded_table(const struct dl_phdr_info *object, int tag) {
    const ElfW(Dyn) *entry = loaded_entry(object, tag, NULL);
    if (!entry)
        return NULL;
    ElfW(Addr) at = entry->d_un.d_ptr;
    return (void *)(at < object->dlpi_addr ? object->dlpi_addr + at : at);
}

/* search.c. Opens the NCCL that the user named, or else the one that the program would get without
   the drop-in. `path` is what it opened. */
tutti_status nccl_open(char path[PATH_MAX], void **handle);

/* rebind.c. Makes the library's calls of its own exported functions reach them, and gives
   it Tutti's defaults for its variables. */
tutti_status nccl_rebind(void *handle);

/* Ask once NCCL has made a communicator. It reads NCCL_P2P_DISABLE only for the process's first,
   which may have come before a link was found broken. */
bool nccl_avoids_broken_links(void);

/* Hides NCCL_COMM_ID from this thread's calls. Its port is the program's, and not for Tutti's own
   communicators. */
void nccl_hide_comm_id(bool hides);

#endif
