/* Finds NCCL. Tutti's drop-in has the same soname, so once that is loaded the loader gives nothing
   else by name, and its search is repeated here by path. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/parse.h"
#include "loaded.h"

/* In the order in which they are asked. */
enum kind { IS_NCCL, NEEDS_NCCL, OTHER, KINDS };

struct object {
    struct object *next;
    char name[];
};

struct search {
    char *path;
    void *handle;
    bool has_failed; /* to open a file, and the last error says why */
    struct object *objects[KINDS], **ends[KINDS];
};

static bool is_drop_in(void *handle) {
    return dlsym(handle, "tutti_nccl_drop_in");
}

static bool try_file(struct search *search, const char *path) {
    if (access(path, R_OK) != 0)
        return false;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        tutti_private_error("%s", dlerror());
        search->has_failed = true;
    } else if (is_drop_in(handle)) {
        dlclose(handle);
    } else {
        snprintf(search->path, PATH_MAX, "%s", path);
        search->handle = handle;
    }
    return search->handle;
}

static enum kind kind_of(const struct dl_phdr_info *object) {
    const char *strings = loaded_table(object, DT_STRTAB);
    const ElfW(Dyn) *entry = loaded_entry(object, DT_SONAME, NULL);
    if (entry && strcmp(strings + entry->d_un.d_val, NCCL_SONAME) == 0)
        return IS_NCCL;
    for (entry = NULL; (entry = loaded_entry(object, DT_NEEDED, entry));)
        if (strcmp(strings + entry->d_un.d_val, NCCL_SONAME) == 0)
            return NEEDS_NCCL;
    return OTHER;
}

/* The loader's list is locked meanwhile, so nothing can be opened yet. */
static int list_object(struct dl_phdr_info *info, size_t size, void *context) {
    struct search *search = context;
    size_t bytes = strlen(info->dlpi_name) + 1;
    struct object *object = calloc(1, sizeof *object + bytes);
    if (object) {
        enum kind kind = kind_of(info);
        memcpy(object->name, info->dlpi_name, bytes);
        *search->ends[kind] = object;
        search->ends[kind] = &object->next;
    }
    return 0;
}

/* Its run paths, LD_LIBRARY_PATH and the system's folders. The program's own name is empty. */
static void try_folders_of(struct search *search, const char *name) {
    Dl_serinfo sizes, *list = NULL;
    char path[PATH_MAX];
    void *object = dlopen(*name ? name : NULL, RTLD_LAZY | RTLD_NOLOAD);
    if (!object)
        return;
    if (dlinfo(object, RTLD_DI_SERINFOSIZE, &sizes) == 0 && (list = malloc(sizes.dls_size)) &&
        dlinfo(object, RTLD_DI_SERINFOSIZE, list) == 0 &&
        dlinfo(object, RTLD_DI_SERINFO, list) == 0)
        for (const Dl_serpath *folder = list->dls_serpath;
             !search->handle && folder < list->dls_serpath + list->dls_cnt; folder++) {
            snprintf(path, sizeof path, "%s/" NCCL_SONAME, folder->dls_name);
            try_file(search, path);
        }
    free(list);
    dlclose(object);
}

/* In each of its formats, the cache holds whole paths between zero bytes. */
static void try_cache(struct search *search) {
    char *text = NULL;
    size_t capacity = 0;
    FILE *cache = fopen("/etc/ld.so.cache", "re");
    if (!cache)
        return;
    while (!search->handle && getdelim(&text, &capacity, 0, cache) > 0)
        if (*text == '/' && strcmp(strrchr(text, '/') + 1, NCCL_SONAME) == 0)
            try_file(search, text);
    free(text);
    fclose(cache);
}

static tutti_status open_beneath(char path[PATH_MAX], void **handle) {
    struct search search = {.path = path};
    for (int kind = 0; kind < KINDS; kind++)
        search.ends[kind] = &search.objects[kind];
    dl_iterate_phdr(list_object, &search);
    for (int kind = 0; kind < KINDS; kind++)
        for (struct object *object = search.objects[kind], *next; object; object = next) {
            if (!search.handle && kind == IS_NCCL)
                try_file(&search, object->name);
            else if (!search.handle)
                try_folders_of(&search, object->name);
            next = object->next;
            free(object);
        }
    if (!search.handle)
        try_cache(&search);
    if ((*handle = search.handle))
        return TUTTI_OK;
    return search.has_failed
               ? TUTTI_ERR_UNSUPPORTED
               : FAIL(TUTTI_ERR_UNSUPPORTED, "the only " NCCL_SONAME " here is Tutti's drop-in");
}

static bool read_path(char path[PATH_MAX]) {
    const char *typed = secure_getenv("TUTTI_NCCL_LIBRARY");
    struct word word = word_trim(typed ? typed : "");
    struct stat file;
    snprintf(path, PATH_MAX, "%.*s", (int)word.length, word.start);
    if (stat(path, &file) == 0 && S_ISDIR(file.st_mode))
        snprintf(path, PATH_MAX, "%.*s/" NCCL_SONAME, (int)word.length, word.start);
    return word.length > 0 && strcmp(path, NCCL_SONAME) != 0;
}

tutti_status nccl_open(char path[PATH_MAX], void **handle) {
    bool is_named = read_path(path);
    if (!is_named)
        snprintf(path, PATH_MAX, NCCL_SONAME);
    if (!(*handle = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        return FAIL(TUTTI_ERR_UNSUPPORTED, "%s", dlerror());
    if (!is_drop_in(*handle))
        return TUTTI_OK;
    dlclose(*handle);
    return is_named ? FAIL(TUTTI_ERR_UNSUPPORTED, "%s is Tutti's drop-in, and not NCCL", path)
                    : open_beneath(path, handle);
}
