/* NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK: groups of processes that run the test side by side.
 */
#ifndef PERF_SPLIT_H
#define PERF_SPLIT_H

/* All ranks call it, once. It splits the job if a variable asks for that, or refuses. */
void split_apply(void);

/* The variable that was applied, or NULL. */
const char *split_variable(void);

/* All groups take the same steps, so they can use only the roots that this many ranks have. */
int split_smallest_group(void);

/* Comment lines with each rank's group, if there are groups. */
void split_report(void);

#endif
