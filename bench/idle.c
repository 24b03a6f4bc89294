/* Tells the library's idle time from the driver's and NCCL's. */
#include "idle.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SETTLING_MS = 300, IDLE_MS = 3600, MOST_THREADS = 16, NAME_SIZE = 32 };

const char *const idle_names[] = {"idle-own-threads", "idle-process", "idle-without-communicator"};

static void read_name(const char *task, char name[NAME_SIZE]) {
    char path[300];
    snprintf(path, sizeof path, "/proc/self/%s%s/comm", task[0] ? "task/" : "", task);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(name, NAME_SIZE, file))
        name[0] = '\0';
    if (file)
        fclose(file);
}

/* Linux's number for the CPU clock of a thread. Only pthread_getcpuclockid offers it by name. */
static clockid_t clock_of(long thread) {
    return (clockid_t)(~(unsigned)thread << 3 | 6);
}

/* The library names its threads. Others have their own names, or inherit the program's. */
static int find_own_clocks(clockid_t clocks[MOST_THREADS]) {
    char program[NAME_SIZE], name[NAME_SIZE];
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    read_name("", program);
    for (const struct dirent *task; tasks && count < MOST_THREADS && (task = readdir(tasks));) {
        read_name(task->d_name, name);
        if (strncmp(name, "tutti-", strlen("tutti-")) == 0 && strcmp(name, program) != 0)
            clocks[count++] = clock_of(strtol(task->d_name, NULL, 10));
    }
    if (tasks)
        closedir(tasks);
    return count;
}

static double sum_ms(const clockid_t *clocks, int count) {
    double sum = 0;
    while (count-- > 0)
        sum += read_ms(clocks[count]);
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
    clockid_t clocks[MOST_THREADS];
    int count = find_own_clocks(clocks);
    double before = sum_ms(clocks, count);
    figures[IDLE_PROCESS] = idle_percent();
    figures[IDLE_OWN_THREADS] = (sum_ms(clocks, count) - before) / IDLE_MS * 100;
}
