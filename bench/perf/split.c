/* A process's group is its number combined with a value, as in nccl-tests. That ignores a rule
   that it cannot read, and so times another test than was meant. Here such a rule is refused. */
#include "split.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/parse.h"
#include "clients/common/fail.h"
#include "clients/common/job.h"
#include "options.h"
#include "rank_info.h"

#define RULE "NCCL_TESTS_SPLIT"
#define MASK "NCCL_TESTS_SPLIT_MASK"

enum operation { AND, OR, MOD, DIV, OPERATIONS, NOT_SET, UNREADABLE };

static const char *const spellings[OPERATIONS][2] = {
    [AND] = {"AND", "&"}, [OR] = {"OR", "|"}, [MOD] = {"MOD", "%"}, [DIV] = {"DIV", "/"}};

struct rule {
    enum operation operation;
    int value;
};

static _Thread_local const char *applied;
static _Thread_local int smallest, largest;

static bool is_binary(const char *text) {
    return strncasecmp(text, "0b", 2) == 0;
}

/* A mask may fill all 32 bits, or be written as a negative number. */
static bool read_number(const char *text, int base, int *value) {
    char *end;
    errno = 0;
    const long long number = strtoll(text, &end, base);
    *value = (int)(uint32_t)number;
    return end > text && !*end && !errno && number >= INT32_MIN && number <= UINT32_MAX;
}

static struct rule read_rule(const char *text) {
    for (struct rule rule = {0}; rule.operation < OPERATIONS; rule.operation++)
        for (int i = 0; i < 2; i++) {
            const char *name = spellings[rule.operation][i];
            if (strncasecmp(text, name, strlen(name)) != 0)
                continue;
            text += strlen(name);
            text += strspn(text, " \t");
            const bool is_read = is_binary(text) ? read_number(text + 2, 2, &rule.value)
                                                 : read_number(text, 0, &rule.value);
            return is_read && (rule.operation < MOD || rule.value > 0)
                       ? rule
                       : (struct rule){UNREADABLE, 0};
        }
    return (struct rule){UNREADABLE, 0};
}

/* nccl-tests takes 0b11 for the hexadecimal B11, which nobody means. */
static struct rule read_mask(const char *text) {
    struct rule rule = {AND, 0};
    return !is_binary(text) && read_number(text, 16, &rule.value) ? rule
                                                                  : (struct rule){UNREADABLE, 0};
}

static struct rule read_variable(const char *name, struct rule (*read)(const char *text)) {
    const char *value = getenv(name);
    const struct word word = word_trim(value ? value : "");
    if (word.length == 0)
        return (struct rule){NOT_SET, 0};
    char *text = allocate(word.length + 1, 1);
    const struct rule rule = read(memcpy(text, word.start, word.length));
    free(text);
    applied = name;
    return rule;
}

static void refuse_unless_shared(struct rule own) {
    struct rule *rules = allocate(job.size, sizeof *rules);
    job.allgather(&own, rules, sizeof own);
    int rank = 1;
    while (rank < job.size && rules[rank].operation == rules->operation &&
           rules[rank].value == rules->value)
        rank++;
    free(rules);
    if (rank < job.size)
        refuse(
            RULE
            " or " MASK
            " differs between ranks 0 and %d; with Open MPI, mpirun -x NAME passes a variable on",
            rank);
}

static int color_of(struct rule rule, int process) {
    switch (rule.operation) {
    case AND: return process & rule.value;
    case OR: return process | rule.value;
    case MOD: return process % rule.value;
    default: return process / rule.value;
    }
}

void split_apply(void) {
    struct rule rule = read_variable(MASK, read_mask);
    const bool is_mask = rule.operation != NOT_SET;
    if (!is_mask)
        rule = read_variable(RULE, read_rule);
    refuse_unless_shared(rule);
    if (rule.operation == UNREADABLE)
        refuse("%s: '%s' is not %s", applied, getenv(applied),
               is_mask ? "a hexadecimal mask, such as 0x7"
                       : "AND or OR with a mask, or MOD or DIV with a number above 0, such as 'AND "
                         "0x7' or 'MOD 8'");
    if (rule.operation != NOT_SET)
        job_split(color_of(rule, job.rank / (options.threads * options.ranks_per_thread)));
    smallest = (int)job_reduce(job.size, JOB_MIN);
    largest = (int)job_reduce(job.size, JOB_MAX);
}

const char *split_variable(void) {
    return applied;
}

int split_smallest_group(void) {
    return smallest;
}

void split_report(void) {
    if (!applied)
        return;
    job_print("# Groups : by %s, of %d", applied, smallest);
    if (largest > smallest)
        job_print(" to %d", largest);
    job_print(" rank%s. Times cover all groups, and bandwidths are %s\n", largest == 1 ? "" : "s",
              largest > smallest ? "for a group the size of rank 0's" : "for one group");
    for (int rank = 0; rank < job_world()->size; rank++)
        job_print("#  Rank %2d Group %2d Pid %6d on %10s device %2d\n", rank, job_color_of(rank),
                  rank_infos[rank].pid, rank_infos[rank].host, rank_infos[rank].device.ordinal);
}
