/* Communicators: a fixed set of ranks that serves one kind of memory. */
#ifndef TUTTI_COMM_H
#define TUTTI_COMM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <tutti/status.h>

/* A handle drives one rank, and a process may hold several; that of a local communicator drives all
   ranks. One thread at a time uses a rank; requests, tutti_comm_abort, tutti_comm_status,
   tutti_comm_failure, tutti_comm_set_timeout and tutti_comm_was_captured are exempt.

   In a forked child, the parent's handles still give their rank, size and device. Other calls on
   them give TUTTI_ERR_USAGE, and abort and destroy do nothing. The child may make its own. */
typedef struct tutti_comm tutti_comm;

/* A `device` is a CUDA ordinal, or one of these. */
enum {
    TUTTI_HOST = -1,
    TUTTI_ANY_GPU = -2 /* this rank's local rank on its node, modulo the visible GPUs */
};

/* The most ranks that a communicator has on one node: of any kind, and on GPUs. Both may grow. */
enum { TUTTI_MAX_NODE_RANKS = 256, TUTTI_MAX_GPU_RANKS = 64 };

/* For the calls that NCCL carries, as between nodes. Start from TUTTI_NCCL_CONFIG_INIT. */
typedef struct tutti_nccl_config {
    size_t size; /* of this struct, as the caller was compiled */
    /* Fields of ncclConfig_t, which NCCL judges. NULL and negative numbers mean its default. */
    const char *net_name;
    int traffic_class, min_ctas, cga_cluster_size, cta_policy, nvls_ctas;
    int collnet_enable, channels_per_net_peer;
    /* Not 0 if all ranks group their collectives alike. A group then goes to NCCL whole. */
    int fuse_groups;
} tutti_nccl_config;

#define TUTTI_NCCL_CONFIG_INIT                                                                     \
    { sizeof(tutti_nccl_config), NULL, -1, -1, -1, -1, -1, -1, -1, 0 }

/* Start from TUTTI_CONFIG_INIT. Zero and NULL mean the default. A TUTTI_* variable that is set
   overrides its field (docs/settings.md). The strings are copied. */
typedef struct tutti_config {
    size_t size;            /* of this struct, as the caller was compiled */
    const char *name;       /* shown in errors and logs */
    int64_t timeout_ms;     /* the longest wait for a peer; default 10 minutes */
    const char *transports; /* the allowed transports, separated by commas; default all */
    int max_blocks;         /* the most thread blocks that one call takes from a GPU */
    bool deterministic;     /* use only routes that reduce in rank order */
    bool strict;            /* ignored: every route compares calls before it accepts data */
    bool nonblocking;       /* tutti_comm_create, _split, _shrink and _grow return at once */
    bool reserved;          /* leave it false */
    /* For programs that never ask for the status. A failed call holds its CUDA stream until
       tutti_comm_abort, _shrink or _destroy. After this long it fails the GPU's context instead,
       and so every synchronisation. By default the stream goes on. */
    int64_t hold_ms;
    const tutti_nccl_config *nccl; /* it is copied */
} tutti_config;

#define TUTTI_CONFIG_INIT                                                                          \
    { sizeof(tutti_config), NULL, 0, NULL, 0, false, false, false, false, 0, NULL }

/* The settings that a communicator made now with `config` would have, as a line of NAME=value for
   each variable. An empty value is the default. If creation would refuse one, a last line says
   why. `config` may be NULL. It writes and returns as tutti_comm_describe does. */
TUTTI_API size_t tutti_config_describe(const tutti_config *config, char *text, size_t capacity);

/* Gives a variable, such as "TUTTI_LOG", another default for this process's later ids and
   communicators. A config's field that is not zero, and the variable itself, still override it, but
   a profile does not. The process's last call for a variable counts, whichever library made it.
   `value` is written as for the variable, and is copied; NULL or "" brings back the library's own
   default. An unknown name or a bad value gives TUTTI_ERR_ARGUMENT, and a variable that names files
   TUTTI_ERR_UNSUPPORTED. Any thread may call it. */
TUTTI_API tutti_status tutti_setting_set_default(const char *variable, const char *value);

/* Plain bytes that name one communicator, to hand to every rank by any means. They hold the job's
   secret: whoever has them can join it. */
typedef struct tutti_id {
    unsigned char bytes[128];
} tutti_id;

/* Any process may make the id, a launcher too. It holds no resource. For ranks on several
   nodes, make it on a node that runs one of them, or set TUTTI_RENDEZVOUS_HOST
   (docs/multi-node.md). */
TUTTI_API tutti_status tutti_id_create(tutti_id *id);

/* An id that need not travel: every rank passes the same text, "HOST:PORT" or "[IPV6]:PORT", which
   names a free port on a node that runs a rank. It serves one creation at a time. It has no secret,
   so during creation anyone who reaches that port can join. */
TUTTI_API tutti_status tutti_id_from_address(const char *address, tutti_id *id);

/* Collective over `size` ranks, within the limits above on each node. All ranks succeed, or all
   fail with the first failing rank's reason and *comm set to NULL. `config` may be NULL.

   With config.nonblocking, or inside a group, it gives a handle and TUTTI_IN_PROGRESS at once.
   tutti_comm_status then stays TUTTI_IN_PROGRESS until creation has succeeded, failed or been
   aborted; tutti_comm_wait waits for that. The handle must be destroyed whatever the outcome. */
TUTTI_API tutti_status tutti_comm_create(const tutti_id *id, int rank, int size, int device,
                                         const tutti_config *config, tutti_comm **comm);

/* One handle that drives `size` ranks in this process, rank r on devices[r]. Devices may repeat,
   and are all GPUs or all TUTTI_HOST. It always blocks, even inside a group. Each rank gets a
   thread in the library, which runs its part of host calls and allocations.

   The handle takes the buffer calls (<tutti/buffer.h>), and refuses pointer calls with
   TUTTI_ERR_USAGE: those are for its members. Its rank is -1, its device is TUTTI_ANY_GPU if it has
   several, and its memory is that of all ranks. Status, wait, abort and destroy cover all ranks. A
   split gives all ranks one colour. It and a shrink give another such handle, and always block. */
TUTTI_API tutti_status tutti_comm_create_local(const int *devices, int size,
                                               const tutti_config *config, tutti_comm **comm);

/* A rank's own handle, or NULL if `comm` does not drive that rank. A handle of one rank is its own
   member. The members of a local communicator go with it, and destroying one does nothing. */
TUTTI_API tutti_comm *tutti_comm_member(tutti_comm *comm, int rank);

/* How many ranks the handle drives: 1 or all; 0 where tutti_comm_size is. */
TUTTI_API int tutti_comm_member_count(const tutti_comm *comm);

/* Collective over `parent`. Ranks of one `color` get a communicator on the same devices, ordered by
   `key` and then by their rank in the parent. A negative color gets NULL, and TUTTI_OK even while
   its part goes on in the background. A NULL config means the parent's. The child does not depend
   on its parent afterwards. It blocks, or not, as tutti_comm_create does. A rank that runs out of
   descriptors, memory or threads before it has met the others fails the parent too. */
TUTTI_API tutti_status tutti_comm_split(tutti_comm *parent, int color, int key,
                                        const tutti_config *config, tutti_comm **comm);

/* Collective over the ranks of `parent` that are left, whether or not it has failed. They get a
   communicator on the same devices, in their old order, without the ranks that were lost and the
   `count` that `exclude` lists. All pass the same ranks, in any order; NULL and 0 list none.

   A listed rank need not call it, and if it does gets NULL and TUTTI_OK at once. A rank that has
   not come within the timeout is lost, and so, after about a second, is one that the parent's
   failure names as late or cut off. A lost rank that calls later gets TUTTI_ERR_PEER_LOST, as do
   the ranks of nodes that are too few to go on by themselves (docs/failures.md). After a failure
   or a loss, the parent has one successor at most. A listed node that cannot be reached is a loss.

   The parent and its buffers stay as they are, and must still be destroyed. Aborting the parent
   meanwhile ends the shrink. In all else it is as tutti_comm_split.

   Different lists give TUTTI_ERR_MISMATCH. A healthy parent may be shrunk again once the shrink has
   ended, and so may any parent whose shrink failed because a rank ran out of resources. */
TUTTI_API tutti_status tutti_comm_shrink(tutti_comm *parent, const int *exclude, int count,
                                         const tutti_config *config, tutti_comm **comm);

/* Collective over a healthy `parent` and new ranks. All get a communicator of `size` ranks, in
   which the parent's keep their numbers and devices. The new ones call tutti_comm_create with the
   numbers that follow, a new `id` and the same settings. One of the parent's ranks must pass that
   id too, and the others may pass NULL.

   If a new rank dies, or has not come within the config's timeout, all fail and the parent works
   on. A rank that is lost at the very end instead fails the new communicator, which can be shrunk.

   The parent and its buffers stay as they are, and must still be destroyed. A transport that came
   with its creation, such as MPI, is not inherited (tutti_comm_grow_with_transport). The handle of
   a local communicator is refused. In all else it is as tutti_comm_split. */
TUTTI_API tutti_status tutti_comm_grow(tutti_comm *parent, const tutti_id *id, int size,
                                       const tutti_config *config, tutti_comm **comm);

/* These give -1, 0 and TUTTI_HOST for NULL, and for a handle whose creation has not succeeded. */
TUTTI_API int tutti_comm_rank(const tutti_comm *comm);
TUTTI_API int tutti_comm_size(const tutti_comm *comm);
TUTTI_API int tutti_comm_device(const tutti_comm *comm); /* TUTTI_HOST or a CUDA ordinal */

/* Lines for people to read: each rank's process and device, the nodes if there are several, and the
   transport and algorithm for each collective and range of sizes. As snprintf does, it writes at
   most `capacity` bytes and returns the length of the whole text. */
TUTTI_API size_t tutti_comm_describe(const tutti_comm *comm, char *text, size_t capacity);

/* The bytes that this rank holds for the communicator, which do not change after creation.
   Buffers, GPU kernels and the CUDA context, which the process shares, are not counted. A pointer
   may be NULL.
 */
TUTTI_API tutti_status tutti_comm_memory(const tutti_comm *comm, size_t *gpu_bytes,
                                         size_t *host_bytes);

/* TUTTI_OK, TUTTI_IN_PROGRESS during creation, or the communicator's failure, which also fills
   tutti_last_error. It never waits for a call or a peer. After a fault of this rank's, it gives the
   ranks 20 ms to answer, and otherwise says what this rank saw; tutti_comm_wait hears them all. */
TUTTI_API tutti_status tutti_comm_status(tutti_comm *comm);

/* Waits until creation, splits, the queued calls and those of launched graphs finish or fail. */
TUTTI_API tutti_status tutti_comm_wait(tutti_comm *comm);

/* Whether all of those have ended, well or not. It never waits, and does not see an open group's
   calls. True for NULL. It uses the rank, as a call does. */
TUTTI_API bool tutti_comm_is_idle(tutti_comm *comm);

/* Whether any of this handle's calls was ever captured in a graph. False for NULL. Any thread may
   call it. */
TUTTI_API bool tutti_comm_was_captured(const tutti_comm *comm);

/* Gives this rank's calls and requests another timeout, whatever TUTTI_TIMEOUT_MS says. On the host
   it also holds for those that are waiting. A kernel that is already queued or captured keeps the
   old one. Any thread may call it. */
TUTTI_API tutti_status tutti_comm_set_timeout(tutti_comm *comm, int64_t timeout_ms);

/* Fails the communicator on every rank, and so ends its waits. Any thread may call it, until
   tutti_comm_destroy, which still follows. */
TUTTI_API void tutti_comm_abort(tutti_comm *comm);

/* Drains this rank's queued calls and frees the handle. It needs no peer beyond those, any
   split or shrink that is still meeting, and a stopped node whose link is full; abort first to wait
   for none. NULL is fine. Graphs that hold its calls must not be launched again. */
TUTTI_API void tutti_comm_destroy(tutti_comm *comm);

#endif
