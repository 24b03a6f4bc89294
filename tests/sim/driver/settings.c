/* Reads the CUSIM_* variables and CUDA_VISIBLE_DEVICES. */
#include "settings.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

struct settings settings;

static const char *read_text(const char *name) {
    const char *text = getenv(name);
    return text && *text ? strdup(text) : NULL;
}

static long read_number(const char *name, long fallback, long least, long most) {
    const char *text = getenv(name);
    if (!text || !*text)
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < least || value > most)
        fatal("%s=%s is not a number from %ld to %ld", name, text, least, most);
    return value;
}

static bool is_matrix(const char *text) {
    for (long row = 0; row < settings.gpus; row++, text += settings.gpus + 1) {
        char separator = row + 1 < settings.gpus ? ',' : '\0';
        if (strspn(text, "01") != (size_t)settings.gpus || text[settings.gpus] != separator)
            return false;
    }
    return true;
}

static void read_peers(void) {
    const char *text = getenv("CUSIM_PEERS");
    if (!text || !*text)
        text = settings.machine == MACHINE_NO_PEERS ? "none" : "all";
    bool all = strcmp(text, "all") == 0;
    bool matrix = !all && strcmp(text, "none") != 0;
    if (matrix && !is_matrix(text))
        fatal("CUSIM_PEERS=%s is not all, none, or a row of 0s and 1s for each of %ld GPUs", text,
              settings.gpus);
    for (long from = 0; from < settings.gpus; from++)
        for (long to = 0; to < settings.gpus; to++)
            settings.reaches[from][to] =
                all || from == to || (matrix && text[from * (settings.gpus + 1) + to] == '1');
}

/* The GPU that an ordinal or a UUID names, or -1. */
static int parse_gpu(const char *entry, size_t length) {
    size_t stem = strlen(GPU_UUID_STEM);
    if (length != 1 && (length != stem + 1 || strncmp(entry, GPU_UUID_STEM, stem) != 0))
        return -1;
    int gpu = entry[length - 1] - '0';
    return gpu >= 0 && gpu < settings.gpus ? gpu : -1;
}

static void read_visible_devices(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        list = "0,1,2,3,4,5,6,7";
    while (*list) {
        size_t length = strcspn(list, ",");
        int gpu = parse_gpu(list, length);
        if (gpu < 0 || device_of_gpu(gpu) >= 0)
            return;
        settings.gpu_of_device[settings.device_count++] = gpu;
        list += length + (list[length] == ',');
    }
}

/* The index of a word among `words`, which have ", " between them. The first is the default. */
static int read_word(const char *name, const char *words) {
    const char *text = getenv(name), *word = words;
    for (int index = 0; *word; index++) {
        size_t length = strcspn(word, ",");
        if (!text || !*text || (strlen(text) == length && strncmp(text, word, length) == 0))
            return index;
        word += length + strspn(word + length, ", ");
    }
    fatal("%s=%s is not one of %s", name, text, words);
}

void settings_read(void) {
    settings.gpus = read_number("CUSIM_DEVICES", MAX_GPUS, 0, MAX_GPUS);
    settings.sms = read_number("CUSIM_SMS", 8, 1, 256);
    settings.memory_mb = read_number("CUSIM_MEMORY_MB", 8192, 1, 65536);
    settings.seed = read_number("CUSIM_SEED", 1, 0, LONG_MAX);
    settings.delay_us = read_number("CUSIM_DELAY_US", 1000, 0, 1000000);
    settings.fail_call = read_number("CUSIM_FAIL_CALL", 0, 0, LONG_MAX);
    settings.mps = read_number("CUSIM_MPS", 1, 0, 1);
    settings.lose_peer_writes = read_number("CUSIM_LOSE_PEER_WRITES", 0, 0, 1);
    settings.check_leaks = read_number("CUSIM_CHECK_LEAKS", 1, 0, 1);
    settings.check_access = read_number("CUSIM_CHECK_ACCESS", 1, 0, 1);
    settings.verbose = read_number("CUSIM_VERBOSE", 0, 0, 1);
    settings.multicast =
        read_word("CUSIM_MULTICAST", "off, absent, on, no-manager, lossy, lossy-far, hangs");
    settings.machine = read_word("CUSIM_MACHINE", "nvlink, pairs, sockets, no-peers");
    settings.nvml = read_word("CUSIM_NVML", "all, visible, off");
    settings.vmm = read_number("CUSIM_VMM", 1, 0, 1);
    settings.map_hidden = read_number("CUSIM_MAP_HIDDEN", 0, 0, 1);
    settings.peer_limit = read_number("CUSIM_PEER_LIMIT", 8, 0, 8);
    settings.queue_depth = read_number("CUSIM_QUEUE_DEPTH", 0, 0, 1 << 20);
    settings.no_code_prefix = read_text("CUSIM_NO_CODE_FOR");
    settings.hang_prefix = settings.multicast == MULTICAST_HANGS ? "cuMulticastBind" : NULL;
    settings.multicast_slots = read_number("CUSIM_MULTICAST_SLOTS", 128, 0, 1024);
    settings.node = read_text("CUSIM_NODE");
    settings.kernels = read_text("CUSIM_KERNELS");
    settings.fail_function = read_text("CUSIM_FAIL_FUNCTION");
    read_peers();
    read_visible_devices();
}

int device_of_gpu(int gpu) {
    for (int device = 0; device < settings.device_count; device++)
        if (settings.gpu_of_device[device] == gpu)
            return device;
    return -1;
}
