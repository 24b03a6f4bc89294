/* `tutti exec`: runs a program with the drop-in libnccl.so.2 preloaded, and tells the PyTorch
   package which groups to take. */
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include <tutti/tutti.h>

#include "command.h"
#include "unused.h"

#define SONAME "libnccl.so.2"
#define OWN_NAME "libtutti-nccl.so"
#define PRELOAD_SEPARATORS ": "

/* As in a shell, and in env. */
enum { EXIT_NO_DROP_IN = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static const char usage[] =
    "usage: tutti exec [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
    "Runs COMMAND, and all that it starts, with Tutti in place of NCCL. If tutti-torch is\n"
    "installed, PyTorch's groups that ask for gloo get Tutti's backend. Under a launcher:\n"
    "  mpirun -np 8 tutti exec -- ./train\n"
    "  tutti exec -- torchrun --nproc-per-node 8 train.py\n\n"
    "  --keep-gloo         leave groups that ask for gloo on Gloo\n"
    "  --backend-for-nccl  give Tutti's backend to groups that ask for nccl too\n";

/* The folder of the libtutti that this program runs on. */
static bool find_libraries(char folder[PATH_MAX]) {
    Dl_info loaded;
    if (!dladdr(tutti_version(), &loaded) || !realpath(loaded.dli_fname, folder)) {
        fputs("tutti exec: cannot tell where libtutti is\n", stderr);
        return false;
    }
    *strrchr(folder, '/') = '\0';
    return true;
}

static bool has_file(const char *folder, const char *name, char path[PATH_MAX + 32]) {
    snprintf(path, PATH_MAX + 32, "%s/%s", folder, name);
    return access(path, R_OK) == 0;
}

/* It lies near libtutti, once installed or in a build folder. */
static bool find_drop_in(const char *libraries, char folder[PATH_MAX]) {
    char file[PATH_MAX + 32];
    return (has_file(libraries, "tutti/" SONAME, file) ||
            has_file(libraries, "clients/nccl/" SONAME, file)) &&
           realpath(dirname(file), folder);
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

/* The Python package has work to do even if it was built without CUDA. */
static bool prepare(const char *replaced) {
    char libraries[PATH_MAX], folder[PATH_MAX], file[PATH_MAX + 32];
    if (!find_libraries(libraries))
        return false;
    if (setenv("TUTTI_TORCH_REPLACE", replaced, true) != 0) {
        perror("tutti exec");
        return false;
    }
    if (find_drop_in(libraries, folder))
        return preload_from(folder);
    if (*replaced && has_file(libraries, "../torch-version", file))
        return true;
    fprintf(stderr,
            "tutti exec: there is no %s/tutti/" SONAME "; build Tutti with CUDA and the nccl.h of "
            "NCCL 2.28 or later\n",
            libraries);
    return false;
}

int exec_main(int argc, char **argv) {
    static const char *const replaced[2][2] = {{"gloo", "gloo,nccl"}, {"", "nccl"}};
    bool keeps_gloo = false, takes_nccl = false;
    char **command = argv + 1;
    while (*command && **command == '-') {
        const char *option = *command++;
        if (strcmp(option, "--") == 0)
            break;
        if (strcmp(option, "--help") == 0 || strcmp(option, "-h") == 0) {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (strcmp(option, "--keep-gloo") == 0)
            keeps_gloo = true;
        else if (strcmp(option, "--backend-for-nccl") == 0)
            takes_nccl = true;
        else
            return reject("exec", usage, "there is no option", option);
    }
    if (!*command) {
        fprintf(stderr, "tutti exec: name a command to run\n%s", usage);
        return EXIT_USAGE;
    }
    if (!prepare(replaced[keeps_gloo][takes_nccl]))
        return EXIT_NO_DROP_IN;
    unused_watch(*command);
    execvp(*command, command);
    int error = errno;
    unused_cancel();
    fprintf(stderr, "tutti exec: cannot run \"%s\": %s\n", *command, strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
