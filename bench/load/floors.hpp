#pragma once

#include <cstddef>
#include <cstdint>

namespace load {

// Each returns how much it got, for the caller to check. `argv` ends with a null pointer.

/// `vfork`, `exec` and `wait`. Returns 0.
std::size_t spawn(char* const* argv);

/// The same, with the command's output read from a pipe. Returns its size.
std::size_t spawn_and_read(char* const* argv);

/// `readdir`, and `fstatat` on each name. Returns how many there are.
std::size_t scan(const char* directory);

struct first_answer {
    std::int64_t end_ns = 0;
    std::size_t status = 0;
};

/// Starts a server, asks it for `/health` as soon as it listens, and stops it.
first_answer start_server(std::uint16_t port, char* const* argv);

}  // namespace load
