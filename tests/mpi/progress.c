/* A rank whose call has ended owes its peer no further MPI call. It takes two ranks on two nodes,
   and small socket buffers, which leave MPI's last message in its queue more often. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "expect.h"

enum { ROUNDS = 600, LEAST_BYTES = 30000, MOST_BYTES = 400000 };

/* Memory that both ranks see without MPI. */
static atomic_int *map_counters(void) {
    char path[] = "/tmp/progress-XXXXXX";
    const size_t bytes = 2 * sizeof(atomic_int);
    int file = world_rank == 0 ? mkstemp(path) : -1;
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    file = world_rank == 0 ? file : open(path, O_RDWR);
    EXPECT(file >= 0 && ftruncate(file, (off_t)bytes) == 0);
    atomic_int *counters = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    unlink(path);
    EXPECT(counters != MAP_FAILED);
    return counters;
}

static tutti_status swap(tutti_comm *comm, size_t bytes) {
    static char out[MOST_BYTES], in[MOST_BYTES];
    tutti_group_begin();
    tutti_send(comm, out, bytes, TUTTI_U8, !world_rank, NULL);
    tutti_recv(comm, in, bytes, TUTTI_U8, !world_rank, NULL);
    return tutti_group_end();
}

static void a_rank_may_stay_out_of_mpi(void **state) {
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout_ms = 20000;
    tutti_comm *comm = NULL;
    EXPECT(world_size == 2);
    EXPECT(tutti_comm_create_mpi(MPI_COMM_WORLD, TUTTI_HOST, &config, &comm) == TUTTI_OK);
    atomic_int *rounds_ended = map_counters();
    tutti_status status = TUTTI_OK;
    for (int round = 1; round <= ROUNDS && status == TUTTI_OK; round++) {
        status = swap(comm, LEAST_BYTES + (size_t)round * 7919 % (MOST_BYTES - LEAST_BYTES));
        rounds_ended[world_rank] = status == TUTTI_OK ? round : ROUNDS;
        while (rounds_ended[!world_rank] < round)
            usleep(20);
    }
    EXPECT(status == TUTTI_OK);
    tutti_comm_destroy(comm);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    expect_setup();
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_rank_may_stay_out_of_mpi)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures != 0;
}
