/* Keeps sockets that one rank has opened for all ranks of its node. They lie in the queue of a Unix
   socket that all hold, so they last until the last of those has gone. */
#ifndef CONTROL_NET_LOCKER_H
#define CONTROL_NET_LOCKER_H

#include <stdbool.h>
#include <stddef.h>

#include <tutti/status.h>

tutti_status locker_open(int *locker);

/* Neither waits. The socket stays the caller's too, and one that is taken out becomes so. */
void locker_put(int locker, int socket, const void *tag, size_t bytes);
bool locker_take(int locker, int *socket, void *tag, size_t bytes);

#endif
