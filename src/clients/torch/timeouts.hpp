/* What a timeout of PyTorch's means. */
#pragma once

#include <chrono>

namespace tutti {

/* Longer than any job, and short enough to add to. */
constexpr std::chrono::milliseconds no_limit = std::chrono::years(100);

/* A group's, from the one that PyTorch has passed and TUTTI_TIMEOUT_MS. */
std::chrono::milliseconds group_timeout(std::chrono::milliseconds given);

} // namespace tutti
