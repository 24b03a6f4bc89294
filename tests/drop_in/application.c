/* Stands for Python: it has NCCL only through a framework.

   application init RANK joins a communicator, and rank 1 prints the files that it has mapped
   application [WORD...] prints NCCL's version, and the words */
#include <stdio.h>
#include <string.h>

#include "framework.h"

static void print_maps(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    for (int byte; (byte = getc(maps)) != EOF;)
        putchar(byte);
    fclose(maps);
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "init") == 0) {
        const int rank = *argv[2] - '0', status = framework_init_rank(rank);
        if (rank == 1)
            print_maps();
        return status;
    }
    printf("%d", framework_nccl_version());
    for (int i = 1; i < argc; i++)
        printf(" [%s]", argv[i]);
    return puts("") < 0;
}
