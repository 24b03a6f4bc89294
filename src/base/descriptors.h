/* Keeps the library's descriptors apart from the program's standard streams and its children. */
#ifndef BASE_DESCRIPTORS_H
#define BASE_DESCRIPTORS_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Goes before work that opens descriptors, here or in a library below, whose threads may do so at
   any later time. Otherwise the program's output would land in them. It fills whichever of 0 to 2
   are closed with a descriptor that still fails every read and write, and is gone after an exec. */
static inline void descriptors_reserve_standard(void) {
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++) {
        int filler = fcntl(standard, F_GETFD) < 0 ? open("/dev/null", O_PATH | O_CLOEXEC) : -1;
        if (filler > STDERR_FILENO)
            close(filler);
    }
}

/* Has a forked child close it, and gives it back. It must then go through descriptor_close. A
   child that kept a socket would hide its parent's death from the other end. -1 is fine. */
int descriptor_close_on_fork(int descriptor);

/* Sets *descriptor to -1, which is fine to close again. It leaves errno alone. */
void descriptor_close(int *descriptor);

#endif
