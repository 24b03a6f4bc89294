/* The simulated node, as the environment describes it. README.md lists the variables. */
#ifndef SIM_SETTINGS_H
#define SIM_SETTINGS_H

#include <stdbool.h>

/* A "gpu" is a card's number in the node; a CUdevice is its ordinal in this process. */
enum { MAX_GPUS = 8 };

/* The UUID of a GPU, less the last digit, which is its number. */
#define GPU_UUID_STEM "GPU-c0de51a0-0000-4000-8000-00000000000"

/* No real machine has this domain, so sysfs knows none of the GPUs. */
enum { PCI_DOMAIN = 0xc0de, FIRST_BUS = 0x10, GPUS_PER_SOCKET = 4 };
#define BUS_ID_FORMAT "%04X:%02X:00.0"

enum machine { MACHINE_NVLINK, MACHINE_PAIRS, MACHINE_SOCKETS, MACHINE_NO_PEERS };
enum nvml_mode { NVML_ALL, NVML_VISIBLE, NVML_OFF };

/* From MULTICAST_ON on, the GPUs report that they support it. */
enum multicast_mode {
    MULTICAST_OFF,
    MULTICAST_ABSENT,
    MULTICAST_ON,
    MULTICAST_NO_MANAGER,
    MULTICAST_LOSSY,
    MULTICAST_LOSSY_FAR,
    MULTICAST_HANGS,
};

struct settings {
    enum multicast_mode multicast;
    enum machine machine;
    enum nvml_mode nvml;
    long multicast_slots, vmm, map_hidden, peer_limit, queue_depth;
    long gpus, sms, memory_mb, seed, delay_us, fail_call;
    long mps, lose_peer_writes, check_leaks, check_access, verbose;
    const char *node, *kernels, *fail_function, *hang_prefix, *no_code_prefix;
    bool reaches[MAX_GPUS][MAX_GPUS];
    int device_count;
    int gpu_of_device[MAX_GPUS];
};

extern struct settings settings;

void settings_read(void);

static inline bool have_nvlink(int gpu, int peer) {
    return settings.machine == MACHINE_NVLINK ||
           (settings.machine == MACHINE_PAIRS && gpu / 2 == peer / 2);
}

/* -1 if the GPU is hidden from this process. */
int device_of_gpu(int gpu);

#endif
