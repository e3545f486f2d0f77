#pragma once

#include "sbx/confine/policy.hpp"

#include <cstdint>

// Filters for what Landlock does not cover. Each binds the calling process and all that it starts.
namespace sbx::confine::seccomp {

// The calls that would let one sandbox reach another, or outlive itself.
void close_gaps(const host_policy& host);

enum class tcp_sockets : std::uint8_t { left_to_landlock, refused };

void cut_network(tcp_sockets tcp);

}  // namespace sbx::confine::seccomp
