#pragma once

#include "sbx/io/descriptor.hpp"
#include "sbx/sandbox/sandbox.hpp"

#include <cstdint>

namespace sbx::sandbox {

inline constexpr std::string_view proxy_directory = ".sbx/proxy";

// Connects to what the sandbox, and nobody else, serves on a port, or throws `unreachable`.
task<io::socket> connect_to_port(sandbox& box, std::uint16_t port);

// Returns whether the port answered by the deadline.
task<bool> until_port_answers(sandbox& box, std::uint16_t port, io::deadline until);

}  // namespace sbx::sandbox
