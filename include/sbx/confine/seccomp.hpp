#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <span>

// Filters for what Landlock does not cover. Each binds the calling process and all that it starts.
namespace sbx::confine::seccomp {

// The calls that would let one sandbox reach another, or outlive itself.
void close_gaps(const host_policy& host);

enum class tcp_sockets : std::uint8_t { left_to_landlock, refused };

void cut_network(tcp_sockets tcp);

inline constexpr std::uint32_t fchmodat2_call = 452;

// Makes these calls wait for an answer through the returned descriptor, but for fchmodat, fchownat and
// utimensat with `pass` as their sixth argument.
sys::unique_fd divert(std::span<const std::uint32_t> calls, std::uint64_t pass);

}  // namespace sbx::confine::seccomp
