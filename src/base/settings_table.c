/* The one table of TUTTI_* variables. `ninja update-settings` writes it into docs/settings.md. */
#include "base/settings_table.h"

#include "base/log.h"
#include "base/numbers.h"

#define AT(field) .offset = offsetof(struct settings, field)

const struct setting setting_table[] = {
    {"TUTTI_TIMEOUT_MS", INTEGER, AT(timeout_ms), .initial = 600000, .least = 1, .most = INT64_MAX,
     .config_field = "timeout_ms",
     .meaning = "The longest that one wait for a peer may last. A transfer that keeps moving does "
                "not time out, and neither does a call that is queued behind your own kernels."},
    {"TUTTI_HOLD_MS", INTEGER, AT(hold_ms), .most = LONGEST_HOLD_MS, .config_field = "hold_ms",
     .meaning = "For how long a failed call [holds its CUDA stream](failures.md#streams), before "
                "the stream fails. With 0 the stream goes on. The drop-in and the PyTorch backend "
                "ask for 25000."},
    {"TUTTI_TRANSPORTS", LIST, .shared = true, .tunable = true, AT(transports),
     .config_field = "transports", .unset = "all",
     .meaning = "The [transports](transports.md) that may be used, such as `shm,mpi`. If one that "
                "it names is tried and cannot work, creation fails. [`multicast`](multicast.md) is "
                "off unless this names it or `tutti tune` has checked it. It leaves the calls "
                "that it cannot take to `cuda_ipc`, named or not."},
    {"TUTTI_MAX_BLOCKS", INTEGER, .shared = true, AT(max_blocks), .initial = SETTING_AUTO,
     .least = 1, .most = INT32_MAX, .config_field = "max_blocks",
     .meaning = "The most thread blocks that one launch takes from the GPU. A group that mixes "
                "collectives with sends or receives may take one more."},
    {"TUTTI_BLOCKS", INTEGER, .shared = true, .tunable = true, AT(blocks), .initial = SETTING_AUTO,
     .least = 1, .most = INT32_MAX,
     .meaning = "The thread blocks that a kernel spreads a large call over. `TUTTI_MAX_BLOCKS` "
                "and the room on the GPU cap it."},
    {"TUTTI_DETERMINISTIC", SWITCH, .shared = true, AT(deterministic),
     .config_field = "deterministic",
     .meaning = "Reduce in rank order, on any layout of nodes. `shm`, `cuda_ipc` and `cuda_host` "
                "always do."},
    {"TUTTI_FUSE_GROUPS", SWITCH, .shared = true, AT(fuse_groups),
     .config_field = "nccl->fuse_groups",
     .meaning = "Give NCCL [a group whole](multi-node.md#groups). The drop-in turns it on."},
    {"TUTTI_ONE_SHOT_LIMIT", SIZE, .shared = true, .tunable = true, AT(one_shot_limit),
     .initial = SETTING_AUTO, .most = 1024 * MIB,
     .meaning = "The largest call, per rank, that takes the low-latency path; 0 turns that path "
                "off. On a GPU, all but allreduce and reduce switch at half of it. Scratch memory "
                "caps it."},
    {"TUTTI_STAGED_ONE_SHOT_LIMIT", SIZE, .shared = true, .tunable = true,
     AT(staged_one_shot_limit), .initial = SETTING_AUTO, .most = 1024 * MIB,
     .meaning = "On a GPU, the largest allreduce or reduce in which every receiver sums the whole "
                "buffer, which saves a step. Auto means 0 if the setting above is 0. Scratch "
                "memory caps it."},
    {"TUTTI_CHUNK_SIZE", SIZE, .shared = true, .tunable = true, AT(chunk_size),
     .initial = SETTING_AUTO, .least = 4 * KIB, .most = 256 * MIB,
     .meaning = "The bytes that a rank stages in each step of a large call. Scratch memory grows "
                "with it."},
    {"TUTTI_COPY_ENGINE_LIMIT", SIZE, .shared = true, AT(copy_engine_limit),
     .initial = SETTING_AUTO, .most = INT64_MAX,
     .meaning = "The largest call, per rank, that [`cuda_host`](transports.md#cuda_host) runs in a "
                "kernel. "
                "Copy engines move larger ones."},
    {"TUTTI_MULTICAST_OBJECTS", INTEGER, AT(multicast_objects), .initial = 16,
     .most = MOST_MULTICAST_OBJECTS,
     .meaning = "The most [multicast objects](multicast.md) that a process holds for each GPU. 0 "
                "turns transport `multicast` off."},
    {"TUTTI_SIMD", CHOICE, AT(simd), .initial = SETTING_AUTO,
     .choices = "portable, neon, avx2, avx512",
     .meaning = "The highest instruction set for host reductions. The results are the same."},
    {"TUTTI_LOG", CHOICE, AT(log), .initial = LOG_WARN, .choices = "off, warn, info",
     .meaning = "What goes to standard error, or to [your callback](observing.md#the-log)."},
    {"TUTTI_TRACE", .kind = READ_WHERE_USED, .unset = "none",
     .meaning = "A file to which the ranks append [a timeline](observing.md#a-timeline) for "
                "Perfetto."},
    {"TUTTI_PROFILE", .kind = READ_WHERE_USED, .unset = "none",
     .meaning = "A [profile](tuning.md) from `tutti tune`, which fills in the settings that are "
                "left at their defaults."},
    {"TUTTI_PLUGINS", .kind = READ_WHERE_USED, .unset = "none",
     .meaning = "Shared libraries that each add [a transport](plugins.md), separated by colons or "
                "commas."},
    {"TUTTI_SOCKET_IFNAME", LIST, AT(interfaces), .unset = "all",
     .meaning = "The network interfaces whose addresses a node offers to [other "
                "nodes](multi-node.md): prefixes as in `eth,ib`, exact names as in `=eth0`, or all "
                "but some, as in `^docker`. With `lo`, no TCP port is ever opened."},
    {"TUTTI_RENDEZVOUS_HOST", LIST, AT(home), .unset = "the id's",
     .meaning = "The name or address of a node that runs a rank. The holders of an id meet there, "
                "and not where the id was made."},
    {"TUTTI_NCCL_LIBRARY", .kind = READ_WHERE_USED, .unset = "`libnccl.so.2`",
     .meaning = "The library that the transport [`nccl`](transports.md#nccl) opens, or its folder. "
                "`tutti-perf --against nccl` opens it too, and needs the file."},
    {"TUTTI_TORCH_REPLACE", .kind = READ_WHERE_USED, .unset = "none",
     .meaning = "PyTorch's backends whose groups get Tutti's: `gloo`, `nccl` or both. "
                "[`tutti exec`](frameworks.md) sets it."},
    {"TUTTI_EXEC_SOCKET", .kind = READ_WHERE_USED, .unset = "none",
     .meaning = "Set by `tutti exec`, to learn that Tutti was used."},
    {0},
};
