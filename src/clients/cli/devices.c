/* Lists each rank's host and GPUs, and the links between those. */
#include "devices.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "command.h"

struct listing {
    char host[HOST_NAME_MAX + 1];
    char lines[8192];
};

void devices_print_uuid(FILE *file, const tutti_device_info *gpu) {
    fputs("GPU-", file);
    for (size_t i = 0; i < sizeof gpu->uuid; i++)
        fprintf(file, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", gpu->uuid[i]);
}

static void list_device(FILE *file, int ordinal) {
    tutti_device_info info = TUTTI_DEVICE_INFO_INIT;
    if (ordinal == TUTTI_HOST)
        fputs("  host: ", file);
    else
        fprintf(file, "  GPU %d: ", ordinal);
    if (tutti_device_query(ordinal, &info) != TUTTI_OK) {
        fprintf(file, "%s\n", tutti_last_error());
        return;
    }
    fprintf(file, "%s, %.1f GiB", info.name, (double)info.total_bytes / (1 << 30));
    if (ordinal != TUTTI_HOST) {
        fprintf(file, ", sm_%d%d, ", info.compute_major, info.compute_minor);
        devices_print_uuid(file, &info);
    }
    fputc('\n', file);
}

/* As in "NVLink to GPU 1; host memory to GPU 2,3". */
static void list_links(FILE *file, int ordinal, int count) {
    tutti_link *links = allocate((size_t)count, sizeof *links);
    const char *separator = "    ";
    int peer = 0;
    while (peer < count && tutti_device_link(ordinal, peer, &links[peer]) == TUTTI_OK)
        peer++;
    if (peer < count)
        fprintf(file, "    %s", tutti_last_error());
    for (tutti_link kind = TUTTI_LINK_NVLINK; peer == count && kind <= TUTTI_LINK_HOST_MEMORY;
         kind++)
        for (int other = 0, listed = 0; other < count; other++) {
            if (links[other] != kind)
                continue;
            if (listed++)
                fprintf(file, ",%d", other);
            else
                fprintf(file, "%s%s to GPU %d", separator, tutti_link_name(kind), other);
            separator = "; ";
        }
    fputc('\n', file);
    free(links);
}

static void list_devices(struct listing *listing) {
    int count = 0;
    gethostname(listing->host, sizeof listing->host - 1);
    FILE *file = fmemopen(listing->lines, sizeof listing->lines - 1, "w");
    if (!file)
        return;
    list_device(file, TUTTI_HOST);
    if (tutti_device_count(&count) != TUTTI_OK)
        fprintf(file, "  no GPU: %s\n", tutti_last_error());
    for (int ordinal = 0; ordinal < count; ordinal++) {
        list_device(file, ordinal);
        if (count > 1)
            list_links(file, ordinal, count);
    }
    fclose(file);
}

static bool are_alike(const struct listing *a, const struct listing *b) {
    return strcmp(a->host, b->host) == 0 && strcmp(a->lines, b->lines) == 0;
}

/* As in "ranks 0-3,8". It marks them as printed. */
static void print_ranks_like(int model, const struct listing *all, int size, bool *printed) {
    int alike = 0;
    for (int rank = model; rank < size; rank++)
        alike += are_alike(&all[rank], &all[model]);
    printf(", for %s ", alike > 1 ? "ranks" : "rank");
    for (int first = model, last; first < size; first = last + 1) {
        last = first;
        if (!are_alike(&all[first], &all[model]))
            continue;
        while (last + 1 < size && are_alike(&all[last + 1], &all[model]))
            last++;
        printf(first == model ? "%d" : ",%d", first);
        if (last > first)
            printf("-%d", last);
        memset(printed + first, true, (size_t)last + 1 - (size_t)first);
    }
}

void devices_print(void) {
    const int size = job.size;
    struct listing own = {0}, *all = allocate((size_t)size, sizeof *all);
    bool *printed = allocate((size_t)size, sizeof *printed);
    list_devices(&own);
    job.allgather(&own, all, sizeof own);
    for (int rank = 0; job.rank == 0 && rank < size; rank++) {
        if (printed[rank])
            continue;
        printf("\nDevices on %s", all[rank].host);
        if (size > 1)
            print_ranks_like(rank, all, size, printed);
        printf("\n%s", all[rank].lines);
    }
    free(printed);
    free(all);
}
