/* Multicast objects, for kernels that use the `multimem` instructions on GPUs behind NVSwitch.
   Collectives need none of this: transport `multicast` makes its own.

   One process creates an object and the others import it. Each adds its GPUs, binds memory of each,
   and maps the object. A store to the mapped address then reaches all of that memory, and a load
   combines it. docs/hardware.md says what has not run on such hardware. With a process for each
   GPU:

       tutti_multicast_granularity(gpus, 0, &granule, NULL);     // `bytes` is a multiple of it
       if (rank == 0) {
           tutti_multicast_create(gpus, bytes, &object);
           tutti_multicast_export(object, &descriptor);          // pass it over a Unix socket
       } else {
           tutti_multicast_import(descriptor, gpus, bytes, &object);
       }
       tutti_multicast_add_device(object, gpu);                  // then a barrier
       tutti_multicast_bind_address(object, 0, memory, bytes);   // shareable, from cuMemCreate
       tutti_multicast_map(object, gpu, &address);               // then a barrier, and the kernels
       tutti_multicast_release(object);

   A kernel that uses both `address` and `memory` needs fence.proxy.alias between them.

   Where no GPU supports multicast, each function that returns a status gives TUTTI_ERR_UNSUPPORTED,
   with the reason in tutti_last_error. Any thread may call any of them. A `device` is a CUDA
   ordinal. Sizes, offsets and bound addresses are multiples of the minimum granularity.

   The driver may block in any call that makes or changes an object. After the TUTTI_TIMEOUT_MS that
   held when the object was made, the call gives TUTTI_ERR_TIMEOUT, and the object can then only be
   released. Whatever the driver still finishes is undone in the background. */
#ifndef TUTTI_MULTICAST_H
#define TUTTI_MULTICAST_H

#include <stddef.h>
#include <stdint.h>

#include <tutti/status.h>

typedef struct tutti_multicast tutti_multicast;

/* TUTTI_OK if the GPU and its driver support multicast. A bind can fail even so. */
TUTTI_API tutti_status tutti_multicast_query(int device);

/* For an object of `devices` GPUs and about `bytes`, which may be 0. A pointer may be NULL. */
TUTTI_API tutti_status tutti_multicast_granularity(int devices, size_t bytes, size_t *minimum,
                                                   size_t *recommended);

/* Each of the `devices` GPUs can bind up to `bytes`. *object has one reference, or is NULL. */
TUTTI_API tutti_status tutti_multicast_create(int devices, size_t bytes, tutti_multicast **object);

/* Gives a new file descriptor, to pass over a Unix socket and then close. */
TUTTI_API tutti_status tutti_multicast_export(tutti_multicast *object, int *descriptor);

/* `devices` and `bytes` are those of the creation. The descriptor stays the caller's. */
TUTTI_API tutti_status tutti_multicast_import(int descriptor, int devices, size_t bytes,
                                              tutti_multicast **object);

/* A GPU joins once, and for good, so two processes on one GPU cannot both add it. */
TUTTI_API tutti_status tutti_multicast_add_device(tutti_multicast *object, int device);

/* The next three block in the driver until every device has been added. So first make sure that
   every process has added its own.

   The memory must be on an added GPU, and must have been created shareable by file descriptor.
   `memory` is a CUmemGenericAllocationHandle. TUTTI_ERR_NO_MEMORY may mean that the switch has no
   slot left, and TUTTI_ERR_UNSUPPORTED that the fabric manager is not running. */
TUTTI_API tutti_status tutti_multicast_bind_memory(tutti_multicast *object, size_t offset,
                                                   uint64_t memory, size_t memory_offset,
                                                   size_t bytes);
TUTTI_API tutti_status tutti_multicast_bind_address(tutti_multicast *object, size_t offset,
                                                    void *address, size_t bytes);

/* Lets kernels on `device` use the whole object at *address, which is the same for all devices and
   lasts until the last release. Only `multimem` instructions may touch it. */
TUTTI_API tutti_status tutti_multicast_map(tutti_multicast *object, int device, void **address);

/* Undoes one bind that was made through this handle. Any other range is refused. */
TUTTI_API tutti_status tutti_multicast_unbind(tutti_multicast *object, int device, size_t offset,
                                              size_t bytes);

/* The last release unbinds what is still bound, and unmaps. By then no kernel of any process may
   still be using that memory through the object. Both take NULL. */
TUTTI_API tutti_multicast *tutti_multicast_retain(tutti_multicast *object);
TUTTI_API void tutti_multicast_release(tutti_multicast *object);

#endif
