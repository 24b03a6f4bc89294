/* A user's program: two processes sum their ranks, counted from 1. It prints "VERSION 3". */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tutti/tutti.h>

int main(void) {
    tutti_id id;
    tutti_comm *comm;
    if (tutti_id_create(&id) != TUTTI_OK)
        return 1;
    const int rank = fork() == 0;
    int32_t sum = rank + 1;
    if (tutti_comm_create(&id, rank, 2, TUTTI_HOST, NULL, &comm) != TUTTI_OK ||
        tutti_allreduce(comm, &sum, &sum, 1, TUTTI_I32, TUTTI_SUM, NULL) != TUTTI_OK) {
        fprintf(stderr, "%s\n", tutti_last_error());
        return 1;
    }
    tutti_comm_destroy(comm);
    int status = 0;
    if (rank == 0 && wait(&status) > 0)
        printf("%s %d\n", tutti_version(), (int)sum);
    return status != 0;
}
