/* How a porter and its guest show each other that they hold the secret, without sending it. Any
   process of the user could have taken the porter's name first.

       guest -> porter   struct hello, signed together with the random name of the guest's socket
       porter -> guest   struct welcome
       guest -> porter   its reply

   No other socket can have that name meanwhile, so a process between the two gains nothing. The
   reply covers the porter's nonce, so neither does one that repeats an old hello. */
#ifndef CONTROL_MEET_GREETING_H
#define CONTROL_MEET_GREETING_H

#include <stdbool.h>
#include <stdint.h>

#include <tutti/status.h>

/* Never change this struct: it is how different versions recognise each other. */
struct hello {
    unsigned char proof[16];
    char version[16];
    int32_t rank, size;
};

struct welcome {
    unsigned char nonce[16];
    int32_t porter, unused;
    uint64_t proof;
};

/* Gives a guest's socket its name, before it connects. */
tutti_status greeting_name_socket(int socket);

void hello_sign(struct hello *hello, const unsigned char *secret, int socket);

/* `socket` is the porter's end. */
bool hello_is_signed(const struct hello *hello, const unsigned char *secret, int socket);

/* Both give the reply that the guest owes. The second is false if the porter lacks the secret. */
tutti_status welcome_make(struct welcome *welcome, int porter, const struct hello *hello,
                          const unsigned char *secret, uint64_t *reply);
bool welcome_check(const struct welcome *welcome, const struct hello *hello,
                   const unsigned char *secret, uint64_t *reply);

#endif
