#include "sbx/sys/socket.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <cstring>

namespace sbx::sys {
namespace {

void set_option(fd_view socket, int level, int name, int value) noexcept {
    ::setsockopt(socket.raw, level, name, &value, sizeof value);
}

template <class Plain>
Plain copy_from(const void* bytes) noexcept {
    Plain value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

void collect_listeners(fd_view diagnostics, std::uint8_t family, std::uint16_t port,
                       std::vector<uid_t>& uids) {
    constexpr std::string_view operation = "list the listening sockets";
    struct {
        nlmsghdr header;
        inet_diag_req_v2 query;
    } request{};
    request.header = {.nlmsg_len = sizeof request,
                      .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                      .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP};
    request.query = {.sdiag_family = family,
                     .sdiag_protocol = IPPROTO_TCP,
                     .idiag_states = 1U << TCP_LISTEN,
                     .id = {.idiag_sport = htons(port)}};
    check(::send(diagnostics.raw, &request, sizeof request, 0), operation);
    for (;;) {
        char buffer[8192];
        const ssize_t size = check(::recv(diagnostics.raw, buffer, sizeof buffer, 0), operation);
        for (const char* at = buffer; at < buffer + size;) {
            const auto header = copy_from<nlmsghdr>(at);
            if (header.nlmsg_type == NLMSG_DONE) return;
            if (header.nlmsg_type == NLMSG_ERROR) fail_with(-copy_from<int>(at + sizeof header), operation);
            const auto found = copy_from<inet_diag_msg>(at + sizeof header);
            if (found.id.idiag_sport == htons(port)) uids.push_back(found.idiag_uid);
            at += NLMSG_ALIGN(header.nlmsg_len);
        }
    }
}

unique_fd bind_to(const std::string& host, std::uint16_t port, std::string_view operation) {
    const auto address = socket_address::parse(host, port);
    if (!address) fail_invalid(text::cat("cannot listen on ", text::quoted(host), ": not an IP address"));
    const std::string shown = address->to_string();
    unique_fd socket = own(try_stream_socket(address->family()), operation, shown);
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->family() == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    check(::bind(socket.raw(), address->data(), address->size()), operation, shown);
    return socket;
}

}  // namespace

template <class Address>
socket_address socket_address::from(const Address& address) noexcept {
    socket_address made;
    std::memcpy(&made.storage_, &address, sizeof address);
    made.size_ = sizeof address;
    return made;
}

std::optional<socket_address> socket_address::parse(std::string_view host, std::uint16_t port) {
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    const std::string numeric{text::equal_ignoring_case(host, "localhost") ? "127.0.0.1" : host};
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    if (::inet_pton(AF_INET, numeric.c_str(), &v4.sin_addr) == 1) return from(v4);
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    if (::inet_pton(AF_INET6, numeric.c_str(), &v6.sin6_addr) == 1) return from(v6);
    return std::nullopt;
}

socket_address socket_address::loopback(int family, std::uint16_t port) {
    if (family == AF_INET)
        return from(sockaddr_in{
            .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}});
    return from(
        sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback});
}

socket_address socket_address::unix_path(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    return from(address);
}

socket_address socket_address::bound_to(fd_view socket) {
    socket_address made;
    check(::getsockname(socket.raw, reinterpret_cast<sockaddr*>(&made.storage_), &made.size_),
          "name a socket");
    return made;
}

std::uint16_t socket_address::port() const noexcept {
    return ntohs(copy_from<sockaddr_in>(&storage_).sin_port);  // It lies at the same place in both families.
}

bool socket_address::is_loopback() const {
    const std::string shown = to_string();
    return shown.starts_with("127.") || shown.starts_with("[::1]");
}

std::string socket_address::to_string() const {
    char host[INET6_ADDRSTRLEN];
    if (family() == AF_INET) {
        const auto v4 = copy_from<sockaddr_in>(&storage_);
        return text::cat(::inet_ntop(AF_INET, &v4.sin_addr, host, sizeof host), ":", ntohs(v4.sin_port));
    }
    const auto v6 = copy_from<sockaddr_in6>(&storage_);
    return text::cat("[", ::inet_ntop(AF_INET6, &v6.sin6_addr, host, sizeof host), "]:", ntohs(v6.sin6_port));
}

unique_fd try_stream_socket(int family) noexcept {
    unique_fd made{::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    if (made && family != AF_UNIX) set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
    return made;
}

listening listen_on(const std::optional<std::string>& host, std::uint16_t port, other_addresses others) {
    const std::string everywhere = try_stream_socket(AF_INET6) ? "::" : "0.0.0.0";
    unique_fd reservation;
    if (others == other_addresses::reserved) {
        reservation = bind_to(everywhere, port, "reserve the port on every address, to listen on");
        port = socket_address::bound_to(reservation).port();
    }
    unique_fd listener = bind_to(host.value_or(everywhere), port, "listen on");
    // Connections inherit these, so a client that vanishes from a quiet one is noticed within two minutes.
    set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    set_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, 10);
    set_option(listener, IPPROTO_TCP, TCP_KEEPCNT, 6);
    check(::listen(listener.raw(), 1 << 16), "listen on", socket_address::bound_to(listener).to_string());
    // Two sockets can share a port while both allow that and at most one listens. From now on none can join.
    if (reservation) set_option(reservation, SOL_SOCKET, SO_REUSEADDR, 0);
    return {std::move(listener), std::move(reservation)};
}

bool has_hung_up(fd_view socket) noexcept {
    pollfd watched{socket.raw, POLLRDHUP, 0};
    return ::poll(&watched, 1, 0) > 0;
}

std::size_t unsent_bytes(fd_view socket) noexcept {
    int bytes = 0;
    ::ioctl(socket.raw, TIOCOUTQ, &bytes);
    return bytes > 0 && !has_hung_up(socket) ? bytes : 0;
}

std::optional<uid_t> peer_uid(fd_view unix_socket) noexcept {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(unix_socket.raw, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0) return std::nullopt;
    return peer.uid;
}

std::vector<uid_t> listener_uids(std::uint16_t port) {
    const unique_fd diagnostics =
        own(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG), "list the listening sockets");
    std::vector<uid_t> uids;
    collect_listeners(diagnostics, AF_INET, port, uids);
    collect_listeners(diagnostics, AF_INET6, port, uids);
    return uids;
}

}  // namespace sbx::sys
