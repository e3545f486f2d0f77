#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>

namespace sbx::confine {

// Landlock can limit `connect` to the proxy's port, but not to its host. So a seccomp filter stops each call
// for a TCP socket, and the keeper makes it instead, tied to the loopback interface.
class socket_pinner {
public:
    // Binds all that the calling process starts. Once it is gone, the calls fail. The sockets belong to
    // `owner`, or with 0 to the caller.
    explicit socket_pinner(uid_t owner);

    // Readable while a call is waiting.
    sys::fd_view calls() const noexcept { return calls_; }
    void answer_one() const;

private:
    sys::unique_fd make_socket(int type) const;

    uid_t owner_;
    std::uint64_t pass_;
    sys::unique_fd calls_;
};

}  // namespace sbx::confine
