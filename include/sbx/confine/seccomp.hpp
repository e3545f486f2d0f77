#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sys/fd.hpp"

#include <sys/resource.h>

#include <cstdint>
#include <optional>
#include <span>

// Filters for what Landlock does not cover. Each binds the calling process and all that it starts.
namespace sbx::confine::seccomp {

// The calls that would let one sandbox reach another, or outlive itself.
void close_gaps(const host_policy& host);

// That filter lets no command make these two calls. Safe in a vfork child.
long set_lock_limit(const rlimit& limit) noexcept;
long unshare_user_namespace() noexcept;

// With `separation::own_ids` that filter leaves this out, for it matters only on the host's network.
void limit_to_ordinary_sockets();

enum class tcp_sockets : std::uint8_t { left_to_landlock, refused };

void cut_network(tcp_sockets tcp);

inline constexpr std::uint32_t fchmodat2_call = 452;

// For a call that changes the limits or the scheduling of a process: the argument that names it.
std::optional<std::uint32_t> pid_argument_of(std::uint32_t call) noexcept;

// Makes these calls wait for an answer through the returned descriptor, but for fchmodat, fchownat and
// utimensat with `pass` as their sixth argument. So do TIOCGPTPEER, and those above unless the pid is 0.
sys::unique_fd divert(std::span<const std::uint32_t> calls, std::uint64_t pass);

}  // namespace sbx::confine::seccomp
