#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Messages with descriptors, over a SOCK_SEQPACKET pair.
namespace sbx::keeper {

struct packet {
    std::string bytes;
    std::vector<sys::unique_fd> fds;
    pid_t sender = 0;       // Known at the server's end only.
    bool fds_lost = false;  // The receiver had no room for them.
};

enum class delivery : std::uint8_t { done, blocked, closed };

struct socket_pair {
    sys::unique_fd server_end;  // Never blocks.
    sys::unique_fd far_end;
};
socket_pair make_socket_pair();

// A message that is too large for a datagram travels in a memory file. Throws if the kernel is out
// of resources.
delivery send_packet(sys::fd_view socket, std::string_view bytes, std::span<const sys::fd_view> fds = {});

// For a short message with no descriptor. Safe in a vfork child; returns -1 with errno on failure.
long send_short(sys::fd_view socket, std::string_view bytes) noexcept;

delivery receive_packet(sys::fd_view socket, packet& into);

}  // namespace sbx::keeper
