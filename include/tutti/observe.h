/* Seeing what a job does. docs/observing.md also covers traces and NVTX. */
#ifndef TUTTI_OBSERVE_H
#define TUTTI_OBSERVE_H

#include <stddef.h>

#include <tutti/status.h>

/* Later versions may add levels, with higher numbers for more detail. */
typedef enum { TUTTI_LOG_WARNING = 1, TUTTI_LOG_INFO = 2 } tutti_log_level;

/* `text` has no prefix or final newline, and lasts until the callback returns. */
typedef void (*tutti_log_callback)(void *context, tutti_log_level level, const char *text);

/* Sends this process's log to `callback` in place of standard error; NULL sends it back there.
   TUTTI_LOG still decides which lines there are. Any thread may call this at any time. Once it
   returns, the earlier callback is not running and is never called again.

   The callback gets one line at a time, on any thread, the library's own too, which may hold locks.
   So it must return soon, and must neither call a Tutti function that takes a handle nor wait for a
   thread that is in one. From the callback, this function itself gives TUTTI_ERR_USAGE. */
TUTTI_API tutti_status tutti_log_set_callback(tutti_log_callback callback, void *context);

/* The communicators of process `pid`, and for each of their ranks on this node its latest call,
   waits and totals. The wording is for people, and may change. The process is not disturbed, and
   may be stopped, stuck or the caller's own.

   It writes as snprintf does, and sets *length, unless that is NULL, to the whole text's length.
   It gives TUTTI_ERR_ARGUMENT if there is no such process, TUTTI_ERR_USAGE if it is another user's,
   and TUTTI_ERR_UNSUPPORTED if it runs another version of Tutti. */
TUTTI_API tutti_status tutti_process_describe(int pid, char *text, size_t capacity, size_t *length);

typedef enum { TUTTI_JOB_TEXT, TUTTI_JOB_JSON, TUTTI_JOB_PROMETHEUS } tutti_job_format;

/* What `tutti status` prints (docs/observing.md): the job of process `pid`, or else those of the
   processes that descend from it, or with 0 all of this user's on this node. It writes and fails as
   tutti_process_describe does. Later versions may add fields to the JSON, and metrics. */
TUTTI_API tutti_status tutti_job_describe(int pid, tutti_job_format format, char *text,
                                          size_t capacity, size_t *length);

#endif
