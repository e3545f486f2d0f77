#pragma once

#include "sbx/io/descriptor.hpp"

#include <boost/asio/ip/tcp.hpp>

#include <optional>
#include <string>
#include <vector>

namespace sbx::io {

using address = asio::ip::address;
using endpoint = asio::ip::tcp::endpoint;
using acceptor = asio::basic_socket_acceptor<asio::ip::tcp, executor>;

// A numeric IPv4 or IPv6 address, or `localhost`.
std::optional<asio::ip::address> parse_address(std::string_view host);
std::string to_string(const endpoint& address);

// These two wait, for DNS and for the kernel's lock on the network. The first gives none for an unknown name.
std::vector<address> resolve(const std::string& name);
std::vector<address> own_addresses();

enum class other_addresses : std::uint8_t { left_free, reserved };

struct listener {
    acceptor socket{context()};
    acceptor reservation{context()};  // While it is open, nobody else can have the port, on any address.
};

// With no host: every address, IPv6 and IPv4.
listener listen_on(const std::optional<std::string>& host, std::uint16_t port, other_addresses others);

acceptor adopt_listener(sys::unique_fd made);  // Of IPv4.
socket adopt_socket(sys::unique_fd made, int family);

// Connects a socket of the address's family. Nothing if nobody answers in time.
task<std::optional<socket>> connect(sys::unique_fd made, endpoint to, clock::duration timeout);

}  // namespace sbx::io
