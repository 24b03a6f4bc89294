/* Tells the library's idle time from the driver's and NCCL's. */
#include "idle.h"

#include "thread_list.h"

enum { SETTLING_MS = 300, IDLE_MS = 3600 };

const char *const idle_names[] = {"idle-own-threads", "idle-process", "idle-without-communicator"};

/* Linux's number for the CPU clock of a thread. Only pthread_getcpuclockid offers it by name. */
static clockid_t clock_of(long thread) {
    return (clockid_t)(~(unsigned)thread << 3 | 6);
}

static double sum_ms(const struct thread_list *threads) {
    double sum = 0;
    for (int i = 0; i < threads->of_tutti && i < MAX_LISTED_THREADS; i++)
        sum += read_ms(clock_of(threads->ids[i]));
    return sum;
}

/* Of the whole process, but for the thread that measures. */
static double idle_percent(void) {
    double before = read_ms(CLOCK_PROCESS_CPUTIME_ID) - read_ms(CLOCK_THREAD_CPUTIME_ID);
    sleep_ms(IDLE_MS);
    double after = read_ms(CLOCK_PROCESS_CPUTIME_ID) - read_ms(CLOCK_THREAD_CPUTIME_ID);
    return (after - before) / IDLE_MS * 100;
}

tutti_status idle_measure_device(int device, int rank, double figures[IDLE_FIGURES]) {
    tutti_device *opened;
    int gpus = 1;
    while (device != TUTTI_HOST && tutti_device_is_available(gpus))
        gpus++;
    tutti_status status = tutti_device_open(device == TUTTI_HOST ? device : rank % gpus, &opened);
    if (status != TUTTI_OK)
        return status;
    sleep_ms(SETTLING_MS);
    figures[IDLE_WITHOUT_COMMUNICATOR] = idle_percent();
    return TUTTI_OK;
}

void idle_measure_communicator(double figures[IDLE_FIGURES]) {
    const struct thread_list threads = thread_list_read();
    double before = sum_ms(&threads);
    figures[IDLE_PROCESS] = idle_percent();
    figures[IDLE_OWN_THREADS] = (sum_ms(&threads) - before) / IDLE_MS * 100;
}
