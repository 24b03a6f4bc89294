/* NCCL calls some of its own exported names, and the loader gives those calls to whichever library
   had the name first, such as the drop-in. So they are pointed back at NCCL.

   RTLD_DEEPBIND cannot do that job. It has no effect on a library that is already loaded, and it
   gives NCCL the C library's `free` for memory that came from tcmalloc or a sanitizer.

   NCCL's calls of getenv are redirected too, to give it defaults. setenv would race with the
   program's threads, and reach its children. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "device/cuda/link.h"
#include "loaded.h"

static _Thread_local bool hides_comm_id;
static _Atomic bool has_disabled_p2p;

bool nccl_avoids_broken_links(void) {
    return has_disabled_p2p || !link_any_is_broken();
}

void nccl_hide_comm_id(bool hides) {
    hides_comm_id = hides;
}

/* In a graph NCCL registers some kinds of memory, and hangs if a peer has another kind or does not
   capture. Between ranks of one process it may write straight into a peer's buffer, even once that
   peer's call has failed. It has no switches for those but these variables. */
static const char *getenv_with_defaults(const char *name) {
    if (hides_comm_id && strcmp(name, "NCCL_COMM_ID") == 0)
        return NULL;
    if (link_any_is_broken() && strcmp(name, "NCCL_P2P_DISABLE") == 0) {
        has_disabled_p2p = true;
        return "1";
    }
    const char *value = getenv(name);
    if (value && *value)
        return value;
    if (strcmp(name, "NCCL_GRAPH_REGISTER") == 0)
        return "0";
    return strcmp(name, "NCCL_P2P_DIRECT_DISABLE") == 0 ? "1" : value;
}

/* What the library's slot for this symbol must hold, or 0 if it stays as it is. */
static ElfW(Addr)
    target_of(const struct dl_phdr_info *library, const ElfW(Sym) * symbol, const char *name) {
    if (symbol->st_shndx == SHN_UNDEF)
        return strcmp(name, "getenv") == 0 ? (ElfW(Addr))getenv_with_defaults : 0;
    bool is_own = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
                  strncmp(name + (*name == 'p'), "nccl", 4) == 0;
    return is_own ? library->dlpi_addr + symbol->st_value : 0;
}

/* The loader has made the whole pages of one segment read-only. */
static tutti_status write_slot(const struct dl_phdr_info *library, ElfW(Addr) * slot,
                               ElfW(Addr) value) {
    const ElfW(Phdr) *sealed = loaded_segment(library, PT_GNU_RELRO);
    ElfW(Addr) bytes = (ElfW(Addr))sysconf(_SC_PAGESIZE), page = (ElfW(Addr))slot & -bytes;
    ElfW(Addr) start = sealed ? library->dlpi_addr + sealed->p_vaddr : 0;
    bool is_sealed = sealed && page >= (start & -bytes) && page + bytes <= start + sealed->p_memsz;
    if (is_sealed && mprotect((void *)page, bytes, PROT_READ | PROT_WRITE) != 0)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "could not keep NCCL's calls within it: %m");
    __atomic_store_n(slot, value, __ATOMIC_RELAXED);
    if (is_sealed)
        mprotect((void *)page, bytes, PROT_READ);
    return TUTTI_OK;
}

static tutti_status rebind_table(const struct dl_phdr_info *library, int tag, int size_tag) {
    const ElfW(Sym) *symbols = loaded_table(library, DT_SYMTAB);
    const char *strings = loaded_table(library, DT_STRTAB);
    const ElfW(Rela) *table = loaded_table(library, tag);
    size_t count = table ? loaded_entry(library, size_tag, NULL)->d_un.d_val / sizeof *table : 0;
    tutti_status status = TUTTI_OK;
    for (size_t i = 0; i < count && status == TUTTI_OK; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(table[i].r_info)];
        ElfW(Addr) target = target_of(library, symbol, strings + symbol->st_name);
        ElfW(Addr) *slot = (void *)(library->dlpi_addr + table[i].r_offset);
        if (target && *slot != target + (ElfW(Addr))table[i].r_addend)
            status = write_slot(library, slot, target + (ElfW(Addr))table[i].r_addend);
    }
    return status;
}

static int copy_if_wanted(struct dl_phdr_info *object, size_t size, void *context) {
    struct dl_phdr_info *wanted = context;
    if (object->dlpi_addr != wanted->dlpi_addr)
        return 0;
    wanted->dlpi_phdr = object->dlpi_phdr;
    wanted->dlpi_phnum = object->dlpi_phnum;
    return 1;
}

tutti_status nccl_rebind(void *handle) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct link_map *map;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s", dlerror());
    struct dl_phdr_info library = {.dlpi_addr = map->l_addr};
    dl_iterate_phdr(copy_if_wanted, &library);
    pthread_mutex_lock(&lock);
    tutti_status status = rebind_table(&library, DT_JMPREL, DT_PLTRELSZ);
    if (status == TUTTI_OK)
        status = rebind_table(&library, DT_RELA, DT_RELASZ);
    pthread_mutex_unlock(&lock);
    return status;
}
