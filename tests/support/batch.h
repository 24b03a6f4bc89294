/* Calls that are issued back to back and checked afterwards. Each has its own buffers, between
   guard bytes. Every function here but those that issue is collective. The ranks' batches hold the
   same collectives, and each its own sends and receives. */
#ifndef SUPPORT_BATCH_H
#define SUPPORT_BATCH_H

#include "support/call.h"
#include "support/memory.h"

struct batch;

/* Copies the calls, and loads the batch. In fenced memory, the buffers of a single call end at the
   fence. */
struct batch *batch_create(struct rank *rank, const struct memory_kind *kind,
                           const struct call *calls, size_t count);
struct batch *batch_create_random(struct rank *rank, const struct memory_kind *kind, size_t count,
                                  size_t max_bytes);
void batch_destroy(struct batch *batch);

/* New inputs and device scalars, and poison in the outputs. */
void batch_load(struct batch *batch);

/* Buffers that the rank neither reads nor writes are passed as NULL, or in place as the other
   buffer. A scaled sum's operation is destroyed as soon as the call returns. */
tutti_status batch_issue(const struct batch *batch, size_t index, tutti_stream stream);
void batch_issue_all(const struct batch *batch, tutti_stream stream);
void batch_issue_group(const struct batch *batch, tutti_stream stream);

/* Waits for the communicator, and for no stream. Checks that the results are the reference's bits
   and agree between ranks, and that inputs and guards are untouched. */
void batch_verify(struct batch *batch);

const void *batch_recv_address(const struct batch *batch, size_t index);

/* What a call received, once verified. */
const void *batch_result(const struct batch *batch, size_t index);

/* Issues all on the rank's stream, verifies and destroys. */
void batch_finish(struct batch *batch);

/* From creation in plain memory to the finish. */
void batch_run(struct rank *rank, const struct call *calls, size_t count);
void batch_run_group(struct rank *rank, const struct call *calls, size_t count);

/* A few random calls: the communicator works. */
void batch_run_sample(struct rank *rank);

/* Collective: checks an allreduce of one int on the host, whose values depend on `step`. */
void check_sum(tutti_comm *comm, int step);

#endif
