/* The cases of a command line, which --then separates. */
#ifndef PERF_CASES_H
#define PERF_CASES_H

#include "options.h"

/* Reads every case, or refuses, and leaves the first in `options`. It returns false after --help
   and --version. */
bool cases_parse(int argc, char **argv);

/* Puts the next case in `options`. False after the last. */
bool cases_advance(void);

bool cases_need_mpi(void);

#endif
