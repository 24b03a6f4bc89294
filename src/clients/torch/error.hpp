/* Turns Tutti's statuses into the exceptions that Python knows. */
#pragma once

#include <c10/util/Exception.h>

#include <tutti/status.h>

namespace tutti {

inline std::string describe_error(tutti_status status, const std::string &reason) {
    return c10::str(tutti_status_name(status), ": ", reason);
}

[[noreturn]] inline void raise_error(tutti_status status, const std::string &reason) {
    TORCH_CHECK_VALUE(status != TUTTI_ERR_ARGUMENT && status != TUTTI_ERR_LENGTH &&
                          status != TUTTI_ERR_RANK,
                      describe_error(status, reason));
    C10_THROW_ERROR(DistBackendError, describe_error(status, reason));
}

inline std::exception_ptr error_of(tutti_status status, const std::string &reason) try {
    raise_error(status, reason);
} catch (...) {
    return std::current_exception();
}

inline void check(tutti_status status) {
    if (status != TUTTI_OK)
        raise_error(status, tutti_last_error());
}

} // namespace tutti
