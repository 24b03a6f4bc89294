/* Tells `tutti exec` that its command has used Tutti, by a datagram to its abstract socket. */
#ifndef BASE_FIRST_USE_H
#define BASE_FIRST_USE_H

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Nobody listens after the first, so a failure means nothing. */
static inline void first_use_report(void) {
    const char *name = getenv("TUTTI_EXEC_SOCKET");
    const int sender = name && *name ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (sender < 0)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
    sendto(sender, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&address, sizeof address);
    close(sender);
}

#endif
