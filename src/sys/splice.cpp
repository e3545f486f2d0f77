#include "sbx/sys/splice.hpp"

#include "sbx/sys/failure.hpp"

#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::sys {

splice_pipe::splice_pipe() : ends_{make_pipe()} {
    enlarge_pipe(ends_.write);
}

progress splice_pipe::fill(fd_view socket, std::size_t limit) {
    const ssize_t got = ::splice(socket.raw, nullptr, ends_.write.raw(), nullptr,
                                 std::min(limit, large_pipe_bytes), SPLICE_F_NONBLOCK);
    if (got > 0) return {static_cast<std::size_t>(got), progress::state::more};
    if (got < 0 && errno == EAGAIN) return {0, progress::state::blocked};
    return {0, progress::state::source_ended, got < 0};
}

std::string splice_pipe::pour(fd_view to, off_t* position, std::size_t held) {
    // Given more than this at once, older gVisor sends a socket the first part again and again.
    const std::size_t max_step = position == nullptr ? 64 << 10 : held;
    while (held > 0) {
        const int more = held > max_step ? SPLICE_F_MORE : 0;
        const ssize_t poured = ::splice(ends_.read.raw(), nullptr, to.raw, position, std::min(held, max_step),
                                        SPLICE_F_NONBLOCK | more);
        if (poured <= 0) break;
        held -= poured;
    }
    std::string left;
    try {
        left.resize(held);
    } catch (const std::bad_alloc&) {
        // Whatever stayed in the pipe would reach the next connection.
        char discarded[4096];
        for (int rest = 0; ::ioctl(ends_.read.raw(), FIONREAD, &rest) == 0 && rest > 0;)
            check(::read(ends_.read.raw(), discarded, sizeof discarded), "empty a pipe");
        throw;
    }
    if (!left.empty()) check(::read(ends_.read.raw(), left.data(), left.size()), "empty a pipe");
    return left;
}

progress splice_pipe::socket_to_file(fd_view socket, fd_view file, std::uint64_t offset, std::size_t limit,
                                     std::string_view name) {
    std::size_t moved = 0;
    while (moved < limit) {
        const progress filled = fill(socket, limit - moved);
        if (filled.bytes == 0) return {moved, filled.status};
        auto position = static_cast<off_t>(offset + moved);
        const std::string left = pour(file, &position, filled.bytes);
        moved += filled.bytes;
        // A plain write either finishes the job, on a file that cannot splice, or names the error.
        write_at(file, left, offset + moved - left.size(), name);
    }
    return {moved, progress::state::more};
}

progress splice_pipe::socket_to_socket(fd_view from, fd_view to, std::size_t limit, std::string& unsent) {
    constexpr std::size_t max_unsent = 256 << 10;
    const progress filled = fill(from, std::min(limit, max_unsent));
    unsent = filled.bytes > 0 ? pour(to, nullptr, filled.bytes) : std::string{};
    return filled;
}

progress file_to_socket(fd_view file, std::uint64_t offset, fd_view socket, std::size_t limit) {
    auto position = static_cast<off_t>(offset);
    std::size_t moved = 0;
    while (moved < limit) {
        const ssize_t sent = ::sendfile(socket.raw, file.raw, &position, limit - moved);
        if (sent == 0) return {moved, progress::state::source_ended};
        if (sent < 0 && errno == EAGAIN) return {moved, progress::state::blocked};
        moved += check(sent, "send a file");
    }
    return {moved, progress::state::more};
}

std::uint64_t copy_range(fd_view from, fd_view to, std::uint64_t offset, std::uint64_t length,
                         std::string_view name) {
    std::uint64_t done = 0;
    while (done < length) {
        auto source = static_cast<off_t>(offset + done);
        off_t target = source;
        ssize_t copied = ::copy_file_range(from.raw, &source, to.raw, &target, length - done, 0);
        if (copied < 0 && errno != ENOSPC) {  // Two file systems, or one without the call.
            check(::lseek(to.raw, target, SEEK_SET), "write", name);
            copied = ::sendfile(to.raw, from.raw, &source, length - done);
        }
        if (check(copied, "write", name) == 0) break;
        done += copied;
    }
    return done;
}

}  // namespace sbx::sys
