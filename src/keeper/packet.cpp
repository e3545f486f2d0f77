#include "sbx/keeper/packet.hpp"

#include "sbx/sys/failure.hpp"

#include <sys/socket.h>

#include <cstring>

namespace sbx::keeper {
namespace {

constexpr std::size_t datagram_bytes = 16 << 10;
constexpr std::size_t max_fds = 8;

// No real message is one byte long.
constexpr std::string_view in_memory_file = "m";

union control_buffer {
    char bytes[CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(max_fds * sizeof(int))];
    cmsghdr first;
};

void unpack_control(const msghdr& message, packet& into) {
    const char* const control = static_cast<const char*>(message.msg_control);
    for (std::size_t at = 0; at + sizeof(cmsghdr) <= message.msg_controllen;) {
        cmsghdr header{};
        std::memcpy(&header, control + at, sizeof header);
        const char* data = control + at + CMSG_LEN(0);
        if (header.cmsg_type == SCM_CREDENTIALS)
            std::memcpy(&into.sender, data + offsetof(ucred, pid), sizeof into.sender);
        for (; header.cmsg_type == SCM_RIGHTS && data < control + at + header.cmsg_len; data += sizeof(int)) {
            int raw = -1;
            std::memcpy(&raw, data, sizeof raw);
            into.fds.emplace_back(raw);
        }
        at += CMSG_ALIGN(header.cmsg_len);
    }
    into.fds_lost = (message.msg_flags & MSG_CTRUNC) != 0;
}

}  // namespace

socket_pair make_socket_pair() {
    int ends[2];
    sys::check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "make a socket pair");
    socket_pair pair{sys::unique_fd{ends[0]}, sys::unique_fd{ends[1]}};
    const int on = 1;
    sys::check(::setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on), "set SO_PASSCRED");
    sys::set_nonblocking(pair.server_end);
    return pair;
}

delivery send_packet(sys::fd_view socket, std::string_view bytes, std::span<const sys::fd_view> fds) {
    std::vector<sys::fd_view> carried{fds.begin(), fds.end()};
    sys::unique_fd overflow;
    if (bytes.size() > datagram_bytes) {
        overflow = sys::make_memory_file(bytes);
        carried.push_back(overflow);
        bytes = in_memory_file;
    }
    if (carried.size() > max_fds) sys::fail_with(E2BIG, "send descriptors to a keeper");

    iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    control_buffer control{};
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    if (const auto size = static_cast<socklen_t>(carried.size() * sizeof(int)); size > 0) {
        control.first.cmsg_len = static_cast<socklen_t>(CMSG_LEN(size));
        control.first.cmsg_level = SOL_SOCKET;
        control.first.cmsg_type = SCM_RIGHTS;
        std::memcpy(control.bytes + CMSG_LEN(0), carried.data(), size);
        message.msg_control = control.bytes;
        message.msg_controllen = static_cast<socklen_t>(CMSG_SPACE(size));
    }
    if (::sendmsg(socket.raw, &message, MSG_NOSIGNAL) >= 0) return delivery::done;
    if (errno == EAGAIN) return delivery::blocked;
    if (errno == EPIPE || errno == ECONNRESET || errno == ECONNREFUSED || errno == ENOTCONN)
        return delivery::closed;
    sys::fail_with(errno, "send a message to a keeper");
}

long send_short(sys::fd_view socket, std::string_view bytes) noexcept {
    return ::send(socket.raw, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

delivery receive_packet(sys::fd_view socket, packet& into) {
    char buffer[datagram_bytes];
    iovec data{buffer, sizeof buffer};
    control_buffer control{};
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes;
    message.msg_controllen = sizeof control.bytes;
    ssize_t size = 0;
    do {  // A peer that left messages unread causes one reset, ahead of what it sent before.
        size = ::recvmsg(socket.raw, &message, MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == ECONNRESET || errno == EINTR));
    if (size <= 0) return size < 0 && errno == EAGAIN ? delivery::blocked : delivery::closed;

    into = {.bytes = std::string(buffer, size)};
    unpack_control(message, into);
    if (into.bytes == in_memory_file && !into.fds_lost && !into.fds.empty()) {
        into.bytes = sys::read_at(into.fds.back(), 0, sys::status_of(into.fds.back()).st_size, "a message");
        into.fds.pop_back();
    }
    return delivery::done;
}

}  // namespace sbx::keeper
