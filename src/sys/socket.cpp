#include "sbx/sys/socket.hpp"

#include "sbx/sys/failure.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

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

}  // namespace

unique_fd try_stream_socket(int family) noexcept {
    unique_fd made{::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    if (made && family != AF_UNIX) set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
    return made;
}

unique_fd listen_on_loopback(std::uint16_t port) {
    constexpr std::string_view operation = "listen on the loopback";
    unique_fd made = own(try_stream_socket(AF_INET), operation);
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    check(::bind(made.raw(), reinterpret_cast<const sockaddr*>(&address), sizeof address), operation);
    check(::listen(made.raw(), 1 << 16), operation);
    return made;
}

void keep_alive(fd_view socket) noexcept {
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

bool has_hung_up(fd_view socket) noexcept {
    pollfd watched{socket.raw, POLLRDHUP, 0};
    char next = 0;  // Older gVisor has no POLLRDHUP.
    return ::poll(&watched, 1, 0) > 0 || ::recv(socket.raw, &next, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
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
