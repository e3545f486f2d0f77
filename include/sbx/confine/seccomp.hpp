#pragma once

#include "sbx/confine/policy.hpp"
#include "sbx/sys/fd.hpp"

#include <sys/resource.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

struct seccomp_notif;
struct seccomp_notif_resp;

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

// Refuses every internet socket but IPv4's TCP, and makes the call for one wait for an answer through the
// returned descriptor. No socket can be given an interface. `pass`, as a sixth argument, lifts both.
sys::unique_fd divert_sockets(std::uint64_t pass);

// Takes a waiting call. `respond` fills in the answer, and returns false if it has answered already.
void answer_one(sys::fd_view calls,
                const std::function<bool(const seccomp_notif&, seccomp_notif_resp&)>& respond);

inline constexpr std::uint32_t fchmodat2_call = 452;

// For a call that changes the limits or the scheduling of a process: the argument that names it.
std::optional<std::uint32_t> pid_argument_of(std::uint32_t call) noexcept;

// Makes these calls wait for an answer through the returned descriptor, but for fchmodat, fchownat and
// utimensat with `pass` as their sixth argument. So do TIOCGPTPEER, and those above unless the pid is 0.
sys::unique_fd divert(std::span<const std::uint32_t> calls, std::uint64_t pass);

}  // namespace sbx::confine::seccomp
