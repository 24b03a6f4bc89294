/* The caller's memory, mapped by its peers, so that pointer calls on it copy nothing. */
#ifndef TUTTI_REGISTRATION_H
#define TUTTI_REGISTRATION_H

#include <tutti/comm.h>

typedef struct tutti_registration tutti_registration;

/* Collective and all or none, as tutti_buffer_create. The arrays have `local_ranks` entries, one
   for each rank of the handle. Sizes are in bytes, and may differ between ranks or be 0. The memory
   is any that a pointer call takes, and must outlive the registration. Ranks of one process on
   different GPUs share it only where the caller has enabled peer access, which must stay on. */
TUTTI_API tutti_status tutti_registration_create(tutti_comm *comm, void *const *pointers,
                                                 const size_t *sizes, int local_ranks,
                                                 tutti_registration **registration);

/* False if some rank of this node has memory that its peers cannot map, such as malloc's in another
   process. Calls then work as if it had not been registered. False for NULL. */
TUTTI_API bool tutti_registration_is_shared(const tutti_registration *registration);

/* Local, once this handle's calls on the memory have finished, and also after the communicator is
   gone. NULL is fine. Where processes share the memory, cuda.h leaves cudaFree undefined until all
   of them have got this far. */
TUTTI_API void tutti_registration_destroy(tutti_registration *registration);

/* Local, as ncclCommRegister: lets the transport between nodes, if there is one, use this memory
   without copies. NCCL's rule then applies: if one rank passes such memory to a call, all must.
   After a failed call, peers may write to it until they have ended that call too. *handle is NULL
   if no transport has a use for it. Any thread may call these two. */
TUTTI_API tutti_status tutti_network_register(tutti_comm *comm, void *pointer, size_t bytes,
                                              void **handle);
/* Once the calls on the memory have finished. NULL is fine, and tutti_comm_destroy does it too. */
TUTTI_API tutti_status tutti_network_deregister(tutti_comm *comm, void *handle);

#endif
