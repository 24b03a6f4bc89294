/* The registry of live objects. */
#include "object.h"

#include <search.h>
#include <stdint.h>
#include <stdlib.h>

#include "call.h"
#include "report.h"

static const char *const kind_names[] = {
    [OBJECT_STREAM] = "stream",    [OBJECT_EVENT] = "event",
    [OBJECT_MODULE] = "module",    [OBJECT_FUNCTION] = "function",
    [OBJECT_GRAPH] = "graph",      [OBJECT_GRAPH_EXEC] = "executable graph",
    [OBJECT_POOL] = "memory pool", [OBJECT_ALLOCATION] = "allocation handle",
    [OBJECT_MEMORY] = "memory",    [OBJECT_BINDING] = "multicast binding",
};

static TAILQ_HEAD(, object) objects = TAILQ_HEAD_INITIALIZER(objects);
static void *by_handle;
static uintptr_t next_handle = 0x1000; /* above CU_STREAM_LEGACY and its kin */

static int compare_handles(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const struct object *)left)->handle;
    uintptr_t b = (uintptr_t)((const struct object *)right)->handle;
    return (a > b) - (a < b);
}

void *object_create(size_t size, enum object_kind kind, struct context *context) {
    struct object *object = allocate(size);
    *object = (struct object){
        .handle = (void *)next_handle++, .kind = kind, .context = context, .creator = call_name()};
    TAILQ_INSERT_TAIL(&objects, object, link);
    if (!tsearch(object, &by_handle, compare_handles))
        fatal("out of host memory");
    return object;
}

void object_destroy(struct object *object) {
    tdelete(object, &by_handle, compare_handles);
    TAILQ_REMOVE(&objects, object, link);
    free(object);
}

void *object_find(const void *handle, enum object_kind kind) {
    if (!handle)
        return NULL;
    struct object key = {.handle = (void *)handle};
    struct object **found = tfind(&key, &by_handle, compare_handles);
    if (!found || (*found)->kind != kind)
        fatal("%s was given %p, which is no live %s", call_name(), handle, kind_names[kind]);
    return *found;
}

int object_report_leaks(const struct context *context) {
    int leaks = 0;
    const struct object *object;
    TAILQ_FOREACH(object, &objects, link) {
        if (object->creator && (!context || object->context == context)) {
            report("leaked %s from %s", kind_names[object->kind], object->creator);
            leaks++;
        }
    }
    return leaks;
}
