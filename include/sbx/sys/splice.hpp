#pragma once

#include "sbx/sys/fd.hpp"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// Moves bytes between sockets and files inside the kernel. No call here waits on a socket.
namespace sbx::sys {

struct progress {
    enum class state : std::uint8_t { more, blocked, source_ended };
    std::size_t bytes = 0;
    state status = state::more;
    bool by_error = false;  // With `source_ended`: it was reset, say, and not closed.
};

// The pipe that splice needs in the middle. It is empty between calls.
class splice_pipe {
public:
    splice_pipe();
    progress socket_to_file(fd_view socket, fd_view file, std::uint64_t offset, std::size_t limit,
                            std::string_view name);

    // What `to` has no room for is left in `unsent`, and counts as moved.
    progress socket_to_socket(fd_view from, fd_view to, std::size_t limit, std::string& unsent);

private:
    progress fill(fd_view socket, std::size_t limit);
    std::string pour(fd_view to, off_t* position, std::size_t held);

    pipe_ends ends_;
};

progress file_to_socket(fd_view file, std::uint64_t offset, fd_view socket, std::size_t limit);

// Copies a range to the same place in another file, sharing blocks where the file system can. Returns
// fewer than `length` only if the source ends.
std::uint64_t copy_range(fd_view from, fd_view to, std::uint64_t offset, std::uint64_t length,
                         std::string_view name);

}  // namespace sbx::sys
