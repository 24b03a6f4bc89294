/* Starts ranks as threads, and waits for them. */
#include "support/threads.h"

#include <pthread.h>

#include "support/check.h"
#include "support/gpu.h"
#include "support/random.h"

struct thread {
    struct rank rank;
    void (*body)(struct rank *rank);
    pthread_t id;
};

static void *thread_main(void *argument) {
    struct thread *thread = argument;
    struct rank *rank = &thread->rank;
    if (rank->device != TUTTI_HOST) {
        CHECK(gpu_open(rank->index, &rank->device) == NULL);
        rank->stream = gpu_stream_create();
    }
    thread->body(rank);
    rank_leave(rank);
    if (rank->device != TUTTI_HOST) {
        gpu_stream_destroy(rank->stream);
        gpu_close();
    }
    return NULL;
}

void threads_run(struct rank *process, int count, void (*body)(struct rank *rank)) {
    struct thread threads[TUTTI_MAX_NODE_RANKS] = {0};
    struct sync_area *sync_area = sync_area_create();
    sync_area_open(sync_area, count);
    for (int i = 0; i < count; i++) {
        threads[i].body = body;
        threads[i].rank = (struct rank){i,
                                        count,
                                        process->device,
                                        .data = process->data,
                                        .shared_random = process->shared_random,
                                        .own_random = random_next(&process->own_random),
                                        .sync_area = sync_area};
        CHECK(pthread_create(&threads[i].id, NULL, thread_main, &threads[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        CHECK(pthread_join(threads[i].id, NULL) == 0);
    sync_area_destroy(sync_area);
}
