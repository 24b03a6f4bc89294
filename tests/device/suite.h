/* The tables of the device suite, and the fixture that its tests work on. */
#ifndef DEVICE_SUITE_H
#define DEVICE_SUITE_H

#include <semaphore.h>

#include "support/test.h"
#include "support/worker.h"

extern const struct test device_tests[], stream_tests[], memory_tests[], hazard_tests[],
    host_call_tests[], program_tests[], waiter_tests[];

/* Only in a build with CUDA. */
extern const struct test gpu_tests[], graph_tests[], cublas_tests[], fault_tests[];

enum { FIXTURE_STREAMS = 3 };

struct fixture {
    tutti_device *device;
    tutti_stream streams[FIXTURE_STREAMS];
};

struct fixture fixture_open(int ordinal);
void fixture_close(const struct fixture *fixture);

/* Memory in which every byte is `value`. */
tutti_memory *filled_memory(const struct fixture *fixture, size_t bytes, int value);
tutti_memory *filled_pinned(const struct fixture *fixture, size_t bytes, int value);

/* After the range's pending writes, its every byte is `value`. */
#define CHECK_BYTES(...) check_bytes(__FILE__, __LINE__, __VA_ARGS__)
void check_bytes(const char *file, int line, tutti_memory *memory, size_t offset, size_t bytes,
                 int value);

/* A gate holds up a stream until it is opened. On a GPU, close only one at a time. Opening fails
   the test if the gate had to give way by itself: something waited for it that should not have. */
struct gate {
    sem_t opened, passed;
    bool gave_way;
};

void gate_close(struct gate *gate, tutti_device *device, tutti_stream stream);
#define GATE_OPEN(gate) gate_open(__FILE__, __LINE__, gate)
void gate_open(const char *file, int line, struct gate *gate);

/* Opens the gate from another thread, after a pause in which a caller that fails to wait goes on.
 */
void gate_open_soon(struct gate *gate);

/* Whether the stream is still busy after a pause. A slow machine can only hide a fault. */
bool is_held_up(tutti_device *device, tutti_stream stream);

#endif
