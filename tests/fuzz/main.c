/* libFuzzer's entry points. With FUZZ_SEEDS=FOLDER, the target first writes its seeds there. */
#include <limits.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "fuzz/parser.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const unsigned char *data, size_t bytes);

static unsigned parser_count;

static struct input take_front(struct input *input, size_t most) {
    struct input front = {input->data, min_size(most, input->bytes)};
    input->data += front.bytes;
    input->bytes -= front.bytes;
    return front;
}

void input_take(struct input *input, void *into, size_t bytes) {
    struct input front = take_front(input, bytes);
    memset(into, 0, bytes);
    memcpy(into, front.data, front.bytes);
}

struct input input_take_piece(struct input *input) {
    uint16_t length;
    input_take(input, &length, sizeof length);
    return take_front(input, length);
}

void seed_piece(FILE *seed, const void *data, size_t bytes) {
    fwrite(&(uint16_t){(uint16_t)bytes}, sizeof(uint16_t), 1, seed);
    fwrite(data, 1, bytes, seed);
}

/* A seed that its parser refuses has fallen behind the code, and would lead the search nowhere. */
static void write_seed(unsigned index, const char *folder) {
    char path[PATH_MAX], *seed;
    size_t bytes;
    FILE *file = open_memstream(&seed, &bytes);
    REQUIRE(file);
    fputc((int)index, file);
    parsers[index].write_seed(file);
    fclose(file);
    snprintf(path, sizeof path, "%s/seed-%s", folder, parsers[index].name);
    fprintf(stderr, "writing %s\n", path);
    REQUIRE(parsers[index].parse((struct input){(unsigned char *)seed + 1, bytes - 1}));
    file = fopen(path, "we");
    REQUIRE(file && fwrite(seed, bytes, 1, file) == 1 && fclose(file) == 0);
    free(seed);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    const char *seeds = getenv("FUZZ_SEEDS");
    log_set_level(LOG_OFF);
    for (; parsers[parser_count].name; parser_count++)
        if (seeds)
            write_seed(parser_count, seeds);
    return 0;
}

/* The sanitizers do not look for leaked descriptors. */
static int count_free_descriptors(void) {
    struct pollfd low[128];
    int count = 0;
    for (int i = 0; i < (int)COUNT_OF(low); i++)
        low[i] = (struct pollfd){i, 0, 0};
    poll(low, COUNT_OF(low), 0);
    for (size_t i = 0; i < COUNT_OF(low); i++)
        count += low[i].revents == POLLNVAL;
    return count;
}

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t bytes) {
    const int before = count_free_descriptors();
    if (bytes > 0)
        parsers[data[0] % parser_count].parse((struct input){data + 1, bytes - 1});
    REQUIRE(count_free_descriptors() == before);
    return 0;
}
