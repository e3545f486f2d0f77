#pragma once

#include "sbx/sys/fd.hpp"

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace sbx::sys {

// Non-blocking. TCP sockets have no Nagle delay. On failure it is empty and errno is set.
unique_fd try_stream_socket(int family) noexcept;

// Non-blocking, on 127.0.0.1 of the caller's network namespace.
unique_fd listen_on_loopback(std::uint16_t port);

// A client that vanishes from a quiet connection is then noticed within two minutes.
void keep_alive(fd_view socket) noexcept;

// Whether the other end has closed, even if data of its is still unread.
bool has_hung_up(fd_view socket) noexcept;

// What the other end has yet to acknowledge; 0 if it has gone.
std::size_t unsent_bytes(fd_view socket) noexcept;

std::optional<uid_t> peer_uid(fd_view unix_socket) noexcept;

// The owner of each socket that listens on a TCP port, on any address.
std::vector<uid_t> listener_uids(std::uint16_t port);

}  // namespace sbx::sys
