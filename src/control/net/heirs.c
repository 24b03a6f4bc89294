/* Keeps descriptors from forked children. */
#include "control/net/heirs.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int *withheld;
static size_t count;

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void in_parent(void) {
    pthread_mutex_unlock(&lock);
}

static void in_child(void) {
    int blank = count > 0 ? eventfd(0, EFD_CLOEXEC) : -1;
    if (blank >= 0) {
        for (size_t i = 0; i < count; i++)
            dup3(blank, withheld[i], O_CLOEXEC);
        close(blank);
    }
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

tutti_status heirs_withhold(int descriptor) {
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_forks);
    pthread_mutex_lock(&lock);
    int *longer = realloc(withheld, (count + 1) * sizeof *withheld);
    if (longer) {
        withheld = longer;
        withheld[count++] = descriptor;
    }
    pthread_mutex_unlock(&lock);
    return longer ? TUTTI_OK : FAIL(TUTTI_ERR_NO_MEMORY, "could not allocate a list of links");
}

void heirs_forget(int descriptor) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++)
        if (withheld[i] == descriptor)
            withheld[i] = withheld[--count];
    if (count == 0) {
        free(withheld);
        withheld = NULL;
    }
    pthread_mutex_unlock(&lock);
}
