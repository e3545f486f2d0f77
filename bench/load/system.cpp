#include "system.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <memory>
#include <stdexcept>

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace load {
namespace {

descriptor tcp_socket() {
    descriptor socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"};
    const int on = 1;
    checked(::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
    return socket;
}

sockaddr_in address_of(const endpoint& where) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(where.port);
    if (::inet_pton(AF_INET, where.ipv4.c_str(), &address.sin_addr) != 1) {
        throw std::runtime_error{"not an IPv4 address: " + where.ipv4};
    }
    return address;
}

template <class Address>
const sockaddr* generic(const Address& address) {
    return reinterpret_cast<const sockaddr*>(&address);
}

template <class Address>
descriptor listen_with(descriptor socket, const Address& address) {
    checked(::bind(socket.get(), generic(address), sizeof address), "bind");
    checked(::listen(socket.get(), SOMAXCONN), "listen");
    return socket;
}

}  // namespace

pipe_ends open_pipe() {
    std::array<int, 2> ends{};
    checked(::pipe2(ends.data(), O_CLOEXEC), "pipe2");
    checked(::fcntl(ends[1], F_SETPIPE_SZ, 1 << 20), "F_SETPIPE_SZ");
    return {.read_end = {ends[0], "pipe2"}, .write_end = {ends[1], "pipe2"}};
}

poller::poller() : set_{::epoll_create1(EPOLL_CLOEXEC), "epoll_create1"} {}

void poller::add(const descriptor& file, std::uint64_t key) {
    epoll_event event{.events = EPOLLIN, .data = {.u64 = key}};
    checked(::epoll_ctl(set_.get(), EPOLL_CTL_ADD, file.get(), &event), "epoll_ctl add");
}

void poller::change(const descriptor& file, std::uint64_t key, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.u64 = key}};
    checked(::epoll_ctl(set_.get(), EPOLL_CTL_MOD, file.get(), &event), "epoll_ctl change");
}

std::span<epoll_event> poller::wait(std::span<epoll_event> room, int timeout_ms) {
    int ready = -1;
    while (ready < 0) {
        ready = ::epoll_wait(set_.get(), room.data(), static_cast<int>(room.size()), timeout_ms);
        // A tracer that attaches interrupts the wait.
        if (ready < 0 && errno != EINTR) checked(ready, "epoll_wait");
    }
    return room.first(static_cast<std::size_t>(ready));
}

std::int64_t now_ns() {
    return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

std::size_t parse_number(std::string_view text, int base) {
    std::size_t value = 0;
    const char* const end = std::to_address(text.end());
    const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base);
    if (error != std::errc{} || stop != end) throw std::runtime_error{"not a number: " + std::string{text}};
    return value;
}

std::string_view text_after(std::string_view text, std::string_view before, std::string_view stops) {
    const std::size_t at = text.find(before);
    if (at == std::string_view::npos) return {};
    text.remove_prefix(at + before.size());
    return text.substr(0, text.find_first_of(stops));
}

std::string lower_case(std::string_view text) {
    std::string lowered{text};
    std::ranges::transform(lowered, lowered.begin(), [](char letter) {
        return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    });
    return lowered;
}

endpoint parse_endpoint(std::string_view text) {
    endpoint parsed;
    if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
        parsed.ipv4 = text.substr(0, colon);
        text.remove_prefix(colon + 1);
    }
    parsed.port = static_cast<std::uint16_t>(parse_number(text));
    return parsed;
}

std::optional<descriptor> connect_to(const endpoint& target) {
    descriptor socket = tcp_socket();
    const sockaddr_in address = address_of(target);
    const int result = ::connect(socket.get(), generic(address), sizeof address);
    if (result < 0 && errno == ECONNREFUSED) return std::nullopt;
    checked(result, "connect");
    return socket;
}

descriptor listen_on(const std::string& address) {
    if (!address.contains('/')) return listen_with(tcp_socket(), address_of(parse_endpoint(address)));
    sockaddr_un local{};
    local.sun_family = AF_UNIX;
    if (address.size() >= sizeof local.sun_path) throw std::runtime_error{"path too long: " + address};
    std::ranges::copy(address, std::begin(local.sun_path));
    return listen_with({::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"}, local);
}

void send_all(const descriptor& socket, std::string_view bytes, int flags) {
    while (!bytes.empty()) {
        const ssize_t sent = checked(::send(socket.get(), bytes.data(), bytes.size(), flags), "send");
        bytes.remove_prefix(static_cast<std::size_t>(sent));
    }
}

std::string_view read_some(const descriptor& file, std::span<char> room) {
    const ssize_t got = checked(::read(file.get(), room.data(), room.size()), "read");
    return {room.data(), static_cast<std::size_t>(got)};
}

}  // namespace load
