/* Weighs a program's timeout against the variable's. */
#include "timeouts.hpp"

#include <algorithm>
#include <string>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <tutti/comm.h>

namespace tutti {
namespace {

/* As the library reads it, or zero. */
std::chrono::milliseconds timeout_variable() {
    const std::string name = "TUTTI_TIMEOUT_MS=";
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout_ms = 1;
    std::string text(tutti_config_describe(&config, nullptr, 0) + 1, '\0');
    tutti_config_describe(&config, text.data(), text.size());
    int64_t value = std::stoll(text.substr(text.find(name) + name.size()));
    return std::chrono::milliseconds(value == config.timeout_ms ? 0 : value);
}

} // namespace

/* Zero is PyTorch's "no timeout", and timedelta.max overflows to a negative one on its way here.
   The variable replaces PyTorch's default, and can only lengthen what the program has chosen. */
std::chrono::milliseconds group_timeout(std::chrono::milliseconds given) {
    std::chrono::milliseconds variable = timeout_variable();
    if (given.count() <= 0)
        return no_limit;
    bool is_replaced = variable.count() > 0 && given == kBackendDefaultTimeout;
    return std::min(is_replaced ? variable : std::max(given, variable), no_limit);
}

} // namespace tutti
