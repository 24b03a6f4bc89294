/* `tutti exec`: runs a program with the drop-in libnccl.so.2 preloaded. */
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include <tutti/tutti.h>

#include "command.h"

#define SONAME "libnccl.so.2"
#define OWN_NAME "libtutti-nccl.so"
#define PRELOAD_SEPARATORS ": "

/* As in a shell, and in env. */
enum { EXIT_NO_DROP_IN = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static const char usage[] =
    "usage: tutti exec [--] COMMAND [ARGUMENT...]\n\n"
    "Runs COMMAND, and all that it starts, with Tutti in place of NCCL. Under a launcher:\n"
    "  mpirun -np 8 tutti exec -- ./train\n"
    "  tutti exec -- torchrun --nproc-per-node 8 train.py\n";

/* It lies near the libtutti that this program runs on, once installed or in a build folder. */
static bool find_folder(char folder[PATH_MAX]) {
    static const char *const places[] = {"tutti", "clients/nccl"};
    char library[PATH_MAX], file[PATH_MAX + 32];
    Dl_info loaded;
    if (!dladdr(tutti_version(), &loaded) || !realpath(loaded.dli_fname, library)) {
        fputs("tutti exec: cannot tell where libtutti is\n", stderr);
        return false;
    }
    const char *near = dirname(library);
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        snprintf(file, sizeof file, "%s/%s/" SONAME, near, places[i]);
        if (access(file, R_OK) == 0)
            return realpath(dirname(file), folder);
    }
    fprintf(stderr,
            "tutti exec: there is no %s/tutti/" SONAME "; build Tutti with CUDA and the nccl.h of "
            "NCCL 2.28 or later\n",
            near);
    return false;
}

/* Puts `item` into a variable's list, which is `list`, before its character `at`. */
static bool insert(const char *variable, const char *list, size_t at, const char *item) {
    size_t bytes = strlen(list) + strlen(item) + 3;
    char *joined = allocate(bytes, 1);
    snprintf(joined, bytes, "%.*s%s%s%s%s", (int)at, list, at > 0 && !list[at] ? ":" : "", item,
             list[at] ? ":" : "", list + at);
    bool is_set = setenv(variable, joined, true) == 0;
    if (!is_set)
        perror("tutti exec");
    free(joined);
    return is_set;
}

/* It goes after the others, since a sanitizer or a profiler must come first, but before an NCCL. */
static bool add_to_preload(const char *item) {
    const char *list = getenv("LD_PRELOAD");
    list = list ? list : "";
    const char *entry = list;
    for (size_t length; *(entry += strspn(entry, PRELOAD_SEPARATORS)); entry += length) {
        length = strcspn(entry, PRELOAD_SEPARATORS);
        if (length == strlen(item) && memcmp(entry, item, length) == 0)
            return true;
        const char *slash = memrchr(entry, '/', length);
        if (strncmp(slash ? slash + 1 : entry, "libnccl.so", strlen("libnccl.so")) == 0)
            break;
    }
    return insert("LD_PRELOAD", list, (size_t)(entry - list), item);
}

static bool preload_from(const char *folder) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/" SONAME, folder);
    if (!strpbrk(folder, PRELOAD_SEPARATORS))
        return add_to_preload(path);
    if (strpbrk(folder, ":;")) {
        fprintf(stderr,
                "tutti exec: the loader cannot take the path %s; move Tutti to one without "
                "a colon or a semicolon\n",
                path);
        return false;
    }
    /* LD_PRELOAD cannot hold a space, but LD_LIBRARY_PATH can. */
    const char *folders = getenv("LD_LIBRARY_PATH");
    folders = folders ? folders : "";
    return insert("LD_LIBRARY_PATH", folders, strlen(folders), folder) && add_to_preload(OWN_NAME);
}

int exec_main(int argc, char **argv) {
    char folder[PATH_MAX], **command = argv + 1;
    if (*command && (strcmp(*command, "--help") == 0 || strcmp(*command, "-h") == 0)) {
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    }
    if (*command && strcmp(*command, "--") == 0) {
        command++;
    } else if (*command && **command == '-') {
        return reject("exec", usage, "there is no option", *command);
    }
    if (!*command) {
        fprintf(stderr, "tutti exec: name a command to run\n%s", usage);
        return EXIT_USAGE;
    }
    if (!find_folder(folder) || !preload_from(folder))
        return EXIT_NO_DROP_IN;
    execvp(*command, command);
    int error = errno;
    fprintf(stderr, "tutti exec: cannot run \"%s\": %s\n", *command, strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
