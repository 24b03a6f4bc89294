/* Handles that are numbers and not addresses, so that a stale or a made-up one is never followed.
 */
#ifndef BASE_HANDLE_H
#define BASE_HANDLE_H

#include <stdint.h>

#include <tutti/status.h>

/* A handle's top byte, which no address of a process has. */
enum handle_kind { HANDLE_HOST_STREAM = 0xa1, HANDLE_EVENT, HANDLE_MEMORY };
enum { HANDLE_KIND_SHIFT = 56 };

/* Whether it has the form of one, alive or not. */
static inline bool handle_is(const void *handle, enum handle_kind kind) {
    return (uintptr_t)handle >> HANDLE_KIND_SHIFT == kind;
}

tutti_status handle_make(enum handle_kind kind, void *object, void **handle);

/* These give the object, or NULL. The first takes no lock. Of several threads that retire one
   handle, one gets the object. */
void *handle_find(const void *handle, enum handle_kind kind);
void *handle_retire(const void *handle, enum handle_kind kind);

/* Whether it was made before the fork that made this process. Such a handle is never found. */
bool handle_is_inherited(const void *handle, enum handle_kind kind);

#endif
