/* The installed NCCL, opened at run time. What is declared here works from 2.19 on, so the
   build needs no nccl.h. */
#ifndef NCCL_LIBRARY_H
#define NCCL_LIBRARY_H

#include <tutti/collectives.h>

typedef struct nccl_comm nccl_comm;

typedef struct {
    char bytes[128];
} nccl_id;

enum { NCCL_SUCCESS = 0, NCCL_IN_PROGRESS = 7 };
enum { NCCL_MAX_CTAS = 32 }; /* later versions allow more */
enum { NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG };
enum { NCCL_I8, NCCL_U8, NCCL_I32, NCCL_U32, NCCL_I64, NCCL_U64 };
enum { NCCL_F16 = 6, NCCL_F32, NCCL_F64, NCCL_BF16 };
enum { NCCL_SCALAR_DEVICE, NCCL_SCALAR_HOST };

/* As in 2.28. NCCL copies as much of it as it knows and its size says, so it must end in no
   padding. */
struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking, cluster_size, min_ctas, max_ctas;
    const char *net_name;
    int split_share, traffic_class;
    const char *comm_name;
    int collnet_enable, cta_policy, shrink_share, nvls_ctas;
    int channels_per_net_peer, nvlink_centric;
};

#define NCCL_BUFFERS const void *send, void *recv, size_t count, int type
#define NCCL_PLACE nccl_comm *comm, tutti_stream stream

/* X(result, name without "nccl", parameters) */
#define NCCL_FUNCTIONS(X)                                                                          \
    X(int, GetVersion, int *version)                                                               \
    X(const char *, GetErrorString, int result)                                                    \
    X(const char *, GetLastError, nccl_comm *comm)                                                 \
    X(int, GetUniqueId, nccl_id *id)                                                               \
    X(int, CommInitRankConfig, nccl_comm **comm, int ranks, nccl_id id, int rank,                  \
      struct nccl_config *config)                                                                  \
    X(int, CommGetAsyncError, nccl_comm *comm, int *result)                                        \
    X(int, CommAbort, nccl_comm *comm)                                                             \
    X(int, CommDestroy, nccl_comm *comm)                                                           \
    X(int, CommRegister, nccl_comm *comm, void *data, size_t bytes, void **handle)                 \
    X(int, CommDeregister, nccl_comm *comm, void *handle)                                          \
    X(int, GroupStart, void)                                                                       \
    X(int, GroupEnd, void)                                                                         \
    X(int, RedOpCreatePreMulSum, int *op, const void *scalar, int type, int place,                 \
      nccl_comm *comm)                                                                             \
    X(int, RedOpDestroy, int op, nccl_comm *comm)                                                  \
    X(int, AllReduce, NCCL_BUFFERS, int op, NCCL_PLACE)                                            \
    X(int, Reduce, NCCL_BUFFERS, int op, int root, NCCL_PLACE)                                     \
    X(int, ReduceScatter, NCCL_BUFFERS, int op, NCCL_PLACE)                                        \
    X(int, Broadcast, NCCL_BUFFERS, int root, NCCL_PLACE)                                          \
    X(int, AllGather, NCCL_BUFFERS, NCCL_PLACE)                                                    \
    X(int, Send, const void *send, size_t count, int type, int peer, NCCL_PLACE)                   \
    X(int, Recv, void *recv, size_t count, int type, int peer, NCCL_PLACE)

struct nccl_library {
#define NCCL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    NCCL_FUNCTIONS(NCCL_MEMBER)
    int version; /* 21903 for 2.19.3 */
};

#define NCCL_VERSION_FORMAT "%d.%d.%d"
#define NCCL_VERSION_PARTS(version) (version) / 10000, (version) / 100 % 100, (version) % 100

/* TUTTI_ERR_UNSUPPORTED if there is none that will do. It is never unloaded. */
tutti_status nccl_load(struct nccl_library *library);

/* `max_blocks` is 0 for no limit. */
struct nccl_config nccl_config_of(const tutti_nccl_config *given, bool blocking, int max_blocks);

/* Turns a failure of the named function into TUTTI_ERR_BACKEND and a sentence. */
tutti_status nccl_error(const struct nccl_library *library, int result, const char *function);

#endif
