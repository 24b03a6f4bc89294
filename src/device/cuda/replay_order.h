/* Orders the replays of graphs with each other, and with calls outside graphs.

   A replay runs no host code, so the graph does it: it waits for the queue's event before its first
   call, and records the event after its last. CUDA resolves both when the graph is launched, so the
   calls run in the order of the host's launches, which is the same on all ranks. */
#ifndef DEVICE_CUDA_REPLAY_ORDER_H
#define DEVICE_CUDA_REPLAY_ORDER_H

#include "device/cuda/driver.h"

/* Of a queue that has been captured. */
struct device;
struct replay_order;

/* `earlier` marks the queue's last work, or is NULL. */
tutti_status replay_order_open(struct device *device, CUevent earlier,
                               struct replay_order **opened);
void replay_order_close(struct replay_order *order);

/* The end of the queue's last work, in a replay or not. Calls outside graphs wait for it and record
   it. */
CUevent replay_order_event(const struct replay_order *order);

/* Around a call in the capture `id`. */
tutti_status replay_order_begin(struct replay_order *order, CUstream stream, cuuint64_t id);
tutti_status replay_order_end(struct replay_order *order, CUstream stream);

#endif
