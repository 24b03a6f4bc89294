/* Reads and marks the silent connections between nodes. */
#include "control/shrink/lifeline.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { MOST_TIDINGS = 4096, LAST_TIDINGS_MS = 1000 };

enum fate lifeline_fate(const struct tree *tree, int link) {
    struct tcp_info info = {0};
    if (link >= tree->links || tree->lifelines[link] < 0)
        return FATE_UNKNOWN;
    getsockopt(tree->lifelines[link], IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_state == TCP_CLOSE_WAIT ? FATE_GONE_FOR_GOOD
           : info.tcpi_state == TCP_CLOSE    ? FATE_GONE
                                             : FATE_UNKNOWN;
}

/* A socket that lingers for no time ends with a reset, however it is closed. */
void lifelines_set_voted(const struct tree *tree, bool has_voted) {
    for (int link = 0; link < tree->links; link++)
        if (tree->lifelines[link] >= 0)
            setsockopt(tree->lifelines[link], SOL_SOCKET, SO_LINGER, &(struct linger){has_voted, 0},
                       sizeof(struct linger));
}

bool lifeline_is_acknowledged(const struct tree *tree, int link) {
    int bytes = 0;
    return lifeline_fate(tree, link) == FATE_UNKNOWN &&
           ioctl(tree->lifelines[link], SIOCOUTQ, &bytes) == 0 && bytes == 0;
}

/* When a cut heals, this machine's acknowledgements could overtake tidings that wait to be sent
   again, and make it seem to be still in the job. So the connection must not outlast the cut. */
static void end_if_cut(const struct tree *tree, int link) {
    int socket = tree->lifelines[link];
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){LAST_TIDINGS_MS}, sizeof(int));
    if (!lifeline_is_acknowledged(tree, link))
        (void)connect(socket, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

/* A node that has gone would answer with a reset, and so undo the proof of its end. */
void lifeline_tell(const struct tree *tree, int link, enum tidings tidings) {
    if (tree->lifelines[link] < 0 || lifeline_fate(tree, link) != FATE_UNKNOWN)
        return;
    if (tidings == TIDINGS_OF_LAST_SUCCESSOR)
        end_if_cut(tree, link);
    send(tree->lifelines[link], &(unsigned char){tidings}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

enum tidings lifelines_heard(const struct tree *tree) {
    unsigned char heard[MOST_TIDINGS], gravest = TIDINGS_NONE;
    for (int link = 0; link < tree->links; link++) {
        ssize_t count = recv(tree->lifelines[link], heard, sizeof heard, MSG_PEEK | MSG_DONTWAIT);
        while (count-- > 0)
            gravest = heard[count] > gravest ? heard[count] : gravest;
    }
    return (enum tidings)gravest;
}
