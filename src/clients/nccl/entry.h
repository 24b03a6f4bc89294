/* Defines NCCL's functions, each also under the name that profilers call. */
#ifndef DROP_IN_ENTRY_H
#define DROP_IN_ENTRY_H

#define ENTRY_OF(result, name, ...)                                                                \
    result name(__VA_ARGS__);                                                                      \
    result p##name(__VA_ARGS__) __attribute__((alias(#name)));                                     \
    result name(__VA_ARGS__)
#define ENTRY(name, ...) ENTRY_OF(ncclResult_t, name, __VA_ARGS__)
/* One that later.h declares. */
#define LATER_ENTRY(name, ...)                                                                     \
    ncclResult_t later_p##name(__VA_ARGS__) __asm__("p" #name) __attribute__((alias(#name)));      \
    ncclResult_t later_##name(__VA_ARGS__)

/* Needs a `result` variable and a `done` label. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        result = (call);                                                                           \
        if (result != ncclSuccess)                                                                 \
            goto done;                                                                             \
    } while (0)

#endif
