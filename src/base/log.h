/* Lines on standard error. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

typedef enum { LOG_OFF, LOG_WARN, LOG_INFO } log_level;

void log_set_level(log_level level);

__attribute__((format(printf, 2, 3))) void log_line(log_level level, const char *format, ...);

#endif
