/* This process's threads, as /proc lists them. */
#ifndef BENCH_THREAD_LIST_H
#define BENCH_THREAD_LIST_H

enum { MAX_LISTED_THREADS = 16 };

struct thread_list {
    int all, of_tutti;
    long ids[MAX_LISTED_THREADS]; /* of the first of Tutti's */
};

struct thread_list thread_list_read(void);

#endif
