/* Assertions for rank processes, where cmocka's own cannot work. A failure ends the test, and is
   reported with its file, line, seed and tutti_last_error. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <tutti/status.h>

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK_THAT(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))
#define CHECK(condition) CHECK_THAT(condition, "%s is false", #condition)

/* An error must also leave a sentence in tutti_last_error. */
#define CHECK_STATUS(call, expected) check_status(__FILE__, __LINE__, #call, call, expected)
#define CHECK_OK(call) check_status(__FILE__, __LINE__, #call, call, TUTTI_OK)

/* tutti_last_error holds this printf-style text. */
#define CHECK_ERROR_SAYS(...) check_error_says(__FILE__, __LINE__, __VA_ARGS__)

_Noreturn void check_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_status(const char *file, int line, const char *call, tutti_status status,
                  tutti_status expected);
void check_error_says(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
