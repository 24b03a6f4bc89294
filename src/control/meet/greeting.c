/* Signs and checks the greetings on a node's Unix socket. */
#include "control/meet/greeting.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/entropy.h"
#include "base/siphash.h"
#include "base/text.h"

/* Each proof starts with its own byte, so that none can stand for another. */
enum purpose { FIRST_HALF_OF_HELLO = 'h', SECOND_HALF_OF_HELLO, WELCOME = 'w', REPLY = 'r' };

static uint64_t prove(enum purpose purpose, const unsigned char *secret, struct hello hello,
                      const void *more, size_t bytes) {
    unsigned char text[1 + sizeof hello + sizeof(struct sockaddr_un)] = {(unsigned char)purpose};
    memcpy(text + 1, &hello, sizeof hello);
    memcpy(text + 1 + sizeof hello, more, bytes);
    return siphash(secret, text, 1 + sizeof hello + bytes);
}

tutti_status greeting_name_socket(int socket) {
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct text path = text_over(name.sun_path + 1, sizeof name.sun_path - 1);
    uint64_t random[2];
    tutti_status status = entropy_fill(random, sizeof random);
    if (status != TUTTI_OK)
        return status;
    text_add(&path, "tutti.guest.%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + path.length);
    return bind(socket, (struct sockaddr *)&name, length) < 0 ? error_from_errno("name a socket")
                                                              : TUTTI_OK;
}

static void sign_as(struct hello *hello, const unsigned char *secret,
                    const struct sockaddr_un *name) {
    const char *path = name->sun_path;
    const size_t bytes = sizeof name->sun_path;
    memset(hello->proof, 0, sizeof hello->proof);
    const uint64_t halves[] = {prove(FIRST_HALF_OF_HELLO, secret, *hello, path, bytes),
                               prove(SECOND_HALF_OF_HELLO, secret, *hello, path, bytes)};
    memcpy(hello->proof, halves, sizeof hello->proof);
}

void hello_sign(struct hello *hello, const unsigned char *secret, int socket) {
    struct sockaddr_un name = {0};
    getsockname(socket, (struct sockaddr *)&name, &(socklen_t){sizeof name});
    sign_as(hello, secret, &name);
}

/* Its time says nothing of where they differ. */
static bool has_proof(const struct hello *hello, const unsigned char *proof) {
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof hello->proof; i++)
        difference |= hello->proof[i] ^ proof[i];
    return difference == 0;
}

bool hello_is_signed(const struct hello *hello, const unsigned char *secret, int socket) {
    struct sockaddr_un name = {0};
    struct hello right = *hello;
    getpeername(socket, (struct sockaddr *)&name, &(socklen_t){sizeof name});
    sign_as(&right, secret, &name);
    return has_proof(hello, right.proof);
}

static uint64_t prove_welcome(enum purpose purpose, const struct welcome *welcome,
                              const struct hello *hello, const unsigned char *secret) {
    return prove(purpose, secret, *hello, welcome, offsetof(struct welcome, proof));
}

tutti_status welcome_make(struct welcome *welcome, int porter, const struct hello *hello,
                          const unsigned char *secret, uint64_t *reply) {
    *welcome = (struct welcome){.porter = porter};
    tutti_status status = entropy_fill(welcome->nonce, sizeof welcome->nonce);
    welcome->proof = prove_welcome(WELCOME, welcome, hello, secret);
    *reply = prove_welcome(REPLY, welcome, hello, secret);
    return status;
}

bool welcome_check(const struct welcome *welcome, const struct hello *hello,
                   const unsigned char *secret, uint64_t *reply) {
    *reply = prove_welcome(REPLY, welcome, hello, secret);
    return welcome->proof == prove_welcome(WELCOME, welcome, hello, secret);
}
