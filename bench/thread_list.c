/* Tells Tutti's threads from the others by their names. */
#include "thread_list.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_SIZE = 32 };

static void read_name(const char *task, char name[NAME_SIZE]) {
    char path[300];
    snprintf(path, sizeof path, "/proc/self/%s%s/comm", task[0] ? "task/" : "", task);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(name, NAME_SIZE, file))
        name[0] = '\0';
    if (file)
        fclose(file);
}

/* The library names its threads. Others have their own names, or inherit the program's. */
struct thread_list thread_list_read(void) {
    char program[NAME_SIZE], name[NAME_SIZE];
    struct thread_list list = {0};
    DIR *tasks = opendir("/proc/self/task");
    read_name("", program);
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        if (task->d_name[0] == '.')
            continue;
        list.all++;
        read_name(task->d_name, name);
        if (strncmp(name, "tutti-", strlen("tutti-")) != 0 || strcmp(name, program) == 0)
            continue;
        if (list.of_tutti < MAX_LISTED_THREADS)
            list.ids[list.of_tutti] = strtol(task->d_name, NULL, 10);
        list.of_tutti++;
    }
    if (tasks)
        closedir(tasks);
    return list;
}
