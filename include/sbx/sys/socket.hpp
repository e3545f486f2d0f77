#pragma once

#include "sbx/sys/fd.hpp"

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sbx::sys {

class socket_address {
public:
    // A numeric IPv4 or IPv6 address, or `localhost`.
    static std::optional<socket_address> parse(std::string_view host, std::uint16_t port);
    static socket_address loopback(int family, std::uint16_t port);
    static socket_address unix_path(const std::string& path);
    static socket_address bound_to(fd_view socket);

    int family() const noexcept { return storage_.ss_family; }
    std::uint16_t port() const noexcept;
    bool is_loopback() const;
    std::string to_string() const;
    const sockaddr* data() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const noexcept { return size_; }

private:
    template <class Address>
    static socket_address from(const Address& address) noexcept;

    sockaddr_storage storage_{};
    socklen_t size_ = sizeof storage_;
};

// Non-blocking. TCP sockets have no Nagle delay. On failure it is empty and errno is set.
unique_fd try_stream_socket(int family) noexcept;

enum class other_addresses : std::uint8_t { left_free, reserved };

struct listening {
    unique_fd socket;
    unique_fd reservation;  // While it is open, nobody else can have the port, on any address.
};

// With no host: every address, IPv6 and IPv4.
listening listen_on(const std::optional<std::string>& host, std::uint16_t port, other_addresses others);

// Whether the other end has closed, even if data of its is still unread.
bool has_hung_up(fd_view socket) noexcept;

// What the other end has yet to acknowledge; 0 if it has gone.
std::size_t unsent_bytes(fd_view socket) noexcept;

std::optional<uid_t> peer_uid(fd_view unix_socket) noexcept;

// The owner of each socket that listens on a TCP port, on any address.
std::vector<uid_t> listener_uids(std::uint16_t port);

}  // namespace sbx::sys
