/* The public functions behind `tutti status`. */
#include <tutti/observe.h>

#include "core/observe/jobs.h"
#include "core/observe/observer.h"

tutti_status tutti_process_describe(int pid, char *buffer, size_t capacity, size_t *length) {
    struct text text = text_over(buffer, buffer ? capacity : 0);
    tutti_status status = report_process(pid, &text);
    if (length)
        *length = text.length;
    return status;
}

/* For people, a rank's communicators follow its job. */
static tutti_status describe_jobs(int pid, tutti_job_format format, struct text *text) {
    tutti_status status;
    struct seen_jobs seen;
    TRY(jobs_find(pid, &seen));
    jobs_describe(&seen, format, text);
    if (format == TUTTI_JOB_TEXT && pid == 0 && seen.count == 0)
        text_add(text, "you have no job on this node\n");
    if (format == TUTTI_JOB_TEXT && pid != 0 && (seen.is_of_rank || seen.count == 0)) {
        text_add(text, "%s", seen.count > 0 ? "\n" : "");
        TRY(report_process(pid, text));
    }
done:
    jobs_close(&seen);
    return status;
}

tutti_status tutti_job_describe(int pid, tutti_job_format format, char *buffer, size_t capacity,
                                size_t *length) {
    struct text text = text_over(buffer, buffer ? capacity : 0);
    struct error earlier = error_save(); /* most processes refuse to be seen */
    tutti_status status =
        (unsigned)format <= TUTTI_JOB_PROMETHEUS
            ? describe_jobs(pid, format, &text)
            : FAIL(TUTTI_ERR_ARGUMENT, "tutti_job_describe: there is no format %d", (int)format);
    if (status == TUTTI_OK)
        error_restore(&earlier);
    if (length)
        *length = text.length;
    return status;
}
