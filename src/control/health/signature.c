/* Puts a call into words. */
#include "control/health/signature.h"

#include <inttypes.h>

void signature_describe(const struct signature *call, const char *counts, struct text *text) {
    if ((unsigned)call->kind >= COLLECTIVE_COUNT || (unsigned)call->type >= TYPE_COUNT ||
        (unsigned)call->op > OP_SCALED_SUM) {
        text_add(text, "something that was garbled on its way");
        return;
    }
    const struct collective_facts *facts = &collectives[call->kind];
    const char *type = tutti_type_name(call->type);
    if (facts->pairwise) {
        text_add(text, "%zu x %s", call->count, type);
        if (call->tag)
            text_add(text, ", tag %d", (int)call->tag);
        return;
    }
    text_add(text, "%s(", facts->name);
    if (call->kind == ALLTOALLV)
        text_add(text, "%s", type);
    else if (call->kind != BARRIER)
        text_add(text, "%zu x %s", call->count, type);
    if (counts)
        text_add(text, " in all, %s", counts);
    else if (facts->variable && call->kind != ALLTOALLV)
        text_add(text, " in all, counts with checksum %08" PRIx32, (uint32_t)call->counts_digest);
    if (facts->reduces)
        text_add(text, ", %s", call->op == OP_SCALED_SUM ? "scaled sum" : tutti_op_name(call->op));
    if (facts->from_root || facts->to_root)
        text_add(text, ", root %d", call->root);
    text_add(text, ")");
}

void text_add_call(struct text *text, const struct signature *call) {
    bool is_transfer = call->kind == SEND || call->kind == RECV;
    if (is_transfer)
        text_add(text, "%s(", collectives[call->kind].name);
    signature_describe(call, NULL, text);
    if (is_transfer)
        text_add(text, ", peer %d)", call->root);
}
