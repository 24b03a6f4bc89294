/* Work queues: a thread that runs work in the order in which it was added. Host streams, workers
   and requests all get their threads here.

   Waking that thread costs ten times as much as a small collective. So a thread that waits for a
   communicator's call runs it itself, unless the queue's thread has begun it. While callers wait
   that promptly, the queue's thread is not woken for their calls, and polls in case one is left. */
#ifndef BASE_WORK_QUEUE_H
#define BASE_WORK_QUEUE_H

#include <stdbool.h>
#include <stdint.h>

#include <tutti/status.h>

struct work {
    /* It may free the work. False if it stopped for daemon_must_pause, and must be run again. */
    bool (*run)(struct work *work);
    /* Set if any thread that waits for the work may run it: the word that ends the work early. */
    const uint64_t *aborted;
    struct work *next;
};

/* The queues of one purpose, which reuse each other's threads. Its address identifies it. */
struct work_pool {
    const char *thread_name;
    int64_t spin_time; /* before a thread sleeps, whether it waits for work or for its end */
    bool has_calls;    /* some of its work sets `aborted` */
};

/* The end of a queue's first `count` pieces of work. It is a plain value, which stays valid after
   the queue has been closed. A zeroed one has been reached. */
struct work_point {
    struct work_queue *queue;
    uint64_t count;
};

/* Starts a thread, unless the pool has a parked one. */
tutti_status work_queue_open(const struct work_pool *pool, struct work_queue **opened);
/* One of these two follows. The first waits for the work, and ends the thread. The second keeps the
   thread for the pool's next queue, and the queue's last work may call it. */
void work_queue_close(struct work_queue *queue);
void work_queue_park(struct work_queue *queue);

/* Any threads may call these two at once. */
void work_queue_add(struct work_queue *queue, struct work *work);
struct work_point work_queue_end(struct work_queue *queue);

bool work_point_is_reached(struct work_point point);
/* Gives up with TUTTI_ERR_ABORTED once *aborted is set, and so runs only work that ends then too.
   That may be NULL. */
tutti_status work_point_await(struct work_point point, const uint64_t *aborted);

/* Waits for the work that is now on the pool's queues. */
tutti_status work_pool_await(const struct work_pool *pool);
/* Ends the pool's parked threads. */
void work_pool_trim(const struct work_pool *pool);

#endif
