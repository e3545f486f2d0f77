#pragma once

#include "sbx/io/watched_fd.hpp"
#include "sbx/sandbox/sandbox.hpp"

#include <cstdint>

namespace sbx::sandbox {

inline constexpr std::string_view proxy_directory = ".sbx/proxy";

// Connects to what the sandbox, and nobody else, serves on a port. Empty if there is nothing.
task<io::watched_fd> connect_to_port(sandbox& box, std::uint16_t port);

// Where `connect_to_port` looks, for an error message.
std::string describe_port(const sandbox& box, std::uint16_t port);

}  // namespace sbx::sandbox
