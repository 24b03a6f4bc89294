/* Puts a call into words. */
#include "control/health/signature.h"

#include <inttypes.h>

static void add_routing(struct text *text, const struct signature *call) {
    if (call->kind == ALLTOALLV_DEVICE) {
        if (call->count)
            text_add(text, ", max_count %zu", call->count);
        return;
    }
    text_add(text, ", %d of %d experts", call->choices, call->num_experts);
    if (call->alignment > 1)
        text_add(text, ", alignment %d", call->alignment);
    if (call->scales)
        text_add(text, ", %d scales", call->scales);
    if (call->root)
        text_add(text, ", max_tokens %d", call->root);
    if (call->reuses_plan)
        text_add(text, ", reused plan");
}

struct phrase signature_name(const struct signature *call, const char *counts) {
    if ((unsigned)call->kind >= COLLECTIVE_COUNT || (unsigned)call->type >= TYPE_COUNT ||
        (unsigned)call->op > OP_SCALED_SUM ||
        (collectives[call->kind].mixed &&
         !(tutti_type_name(call->recv_type) && tutti_wire_name(call->wire))))
        return phrase_of("something that was garbled on its way");
    const struct collective_facts *facts = &collectives[call->kind];
    struct phrase data = collective_shape(call->kind, call->count, call->width, call->type), name;
    if (facts->pairwise)
        return call->tag ? phrase_of("%s, tag %d", data.text, (int)call->tag) : data;
    struct text text = text_over(name.text, sizeof name.text);
    text_add(&text, "%s(%s", facts->name, data.text);
    if (facts->mixed)
        text_add(&text, " to %s, wire %s", tutti_type_name(call->recv_type),
                 tutti_wire_name(call->wire));
    else if (facts->routed)
        add_routing(&text, call);
    else if (counts)
        text_add(&text, " in all, %s", counts);
    else if (facts->variable && call->kind != ALLTOALLV)
        text_add(&text, " in all, counts with checksum %08" PRIx32, (uint32_t)call->counts_digest);
    if (facts->reduces)
        text_add(&text, ", %s", call->op == OP_SCALED_SUM ? "scaled sum" : tutti_op_name(call->op));
    if (facts->from_root || facts->to_root)
        text_add(&text, ", root %d", call->root);
    text_add(&text, ")");
    return name;
}

void text_add_call(struct text *text, const struct signature *call) {
    struct phrase name = signature_name(call, NULL);
    if (call->kind == SEND || call->kind == RECV)
        name = phrase_of("%s(%s, peer %d)", collectives[call->kind].name, name.text, call->root);
    text_add(text, "%s", name.text);
}
