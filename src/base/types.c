/* Names and sizes of types and operations. */
#include "base/types.h"

#include <tutti/mixed.h>

static const struct {
    const char *name;
    size_t size;
} types[TYPE_COUNT] = {
#define TYPE_ROW(type, name, bytes, ...) [type] = {#name, bytes},
    ALL_TYPES(TYPE_ROW)};

size_t tutti_type_size(tutti_type type) {
    return (unsigned)type < TYPE_COUNT ? types[type].size : 0;
}

const char *tutti_type_name(tutti_type type) {
    return (unsigned)type < TYPE_COUNT ? types[type].name : NULL;
}

const char *tutti_op_name(tutti_op op) {
    static const char *const names[OP_COUNT] = {"sum",  "prod", "min",  "max",     "avg",
                                                "band", "bor",  "bxor", "minimum", "maximum"};
    return (unsigned)op < OP_COUNT ? names[op] : NULL;
}

const char *tutti_wire_name(tutti_wire wire) {
    static const char *const names[] = {"exact", "bf16", "int8"};
    return (unsigned)wire <= TUTTI_WIRE_INT8 ? names[wire] : NULL;
}
