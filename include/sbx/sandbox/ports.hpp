#pragma once

#include "sbx/io/descriptor.hpp"
#include "sbx/sandbox/sandbox.hpp"

#include <cstdint>

namespace sbx::sandbox {

inline constexpr std::string_view proxy_directory = ".sbx/proxy";

// On the sandbox's own loopback if it has one, and otherwise on the host's, whoever listens there.
task<std::optional<io::socket>> connect_loopback(std::shared_ptr<process::keeper_slot> keeper,
                                                 std::uint16_t port);

// Connects to what the sandbox, and nobody else, serves on a port, or throws `unreachable`.
task<io::socket> connect_to_port(sandbox& box, std::uint16_t port);

// Returns whether the port answered by the deadline.
task<bool> until_port_answers(sandbox& box, std::uint16_t port, io::deadline until);

}  // namespace sbx::sandbox
