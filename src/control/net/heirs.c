/* Keeps descriptors from forked children. */
#include "control/net/heirs.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int *withheld;
static size_t count;
LOCK_ACROSS_FORK(lock)

static void close_withheld(void) {
    while (count > 0)
        close(withheld[--count]);
}
ON_FORK(close_withheld)

tutti_status heirs_withhold(int descriptor) {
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
