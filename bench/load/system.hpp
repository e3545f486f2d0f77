#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <sys/epoll.h>
#include <unistd.h>

namespace load {

/// Large enough to make system calls rare, small enough to stay in a core's cache.
inline constexpr std::size_t block_bytes = std::size_t{256} << 10;

/// Returns a system call's result, or throws if it failed.
template <class Result>
Result checked(Result result, const char* operation) {
    if (result < 0) throw std::system_error{errno, std::system_category(), operation};
    return result;
}

class descriptor {
public:
    descriptor() = default;
    descriptor(int result, const char* operation) : number_{checked(result, operation)} {}
    descriptor(const descriptor&) = delete;
    descriptor(descriptor&& other) noexcept { std::swap(number_, other.number_); }
    descriptor& operator=(const descriptor&) = delete;
    descriptor& operator=(descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~descriptor() {
        if (is_open()) ::close(number_);
    }

    [[nodiscard]] int get() const { return number_; }
    [[nodiscard]] bool is_open() const { return number_ >= 0; }

private:
    int number_ = -1;
};

struct pipe_ends {
    descriptor read_end;
    descriptor write_end;
};

/// A pipe that holds 1 MiB, the most that needs no privilege.
pipe_ends open_pipe();

/// A level-triggered epoll set. Closing a descriptor removes it.
class poller {
public:
    poller();
    void add(const descriptor& file, std::uint64_t key);
    void change(const descriptor& file, std::uint64_t key, std::uint32_t events);
    /// The events that are ready, held in `room`; none if the time ran out.
    std::span<epoll_event> wait(std::span<epoll_event> room, int timeout_ms);

private:
    descriptor set_;
};

/// CLOCK_MONOTONIC, which is also Python's `time.monotonic_ns`.
std::int64_t now_ns();

/// Throws unless all of `text` is a number.
std::size_t parse_number(std::string_view text, int base = 10);

/// The text between the first `before` and the next of `stops`; empty if there is no `before`.
std::string_view text_after(std::string_view text, std::string_view before, std::string_view stops);

std::string lower_case(std::string_view text);

struct endpoint {
    std::string ipv4 = "127.0.0.1";
    std::uint16_t port = 0;
};

/// `PORT`, on loopback, or `IPV4:PORT`.
endpoint parse_endpoint(std::string_view text);

/// A blocking connection, or nothing if it is refused.
std::optional<descriptor> connect_to(const endpoint& target);

/// `address` is an endpoint, or the path of a unix socket if it has a slash.
descriptor listen_on(const std::string& address);

void send_all(const descriptor& socket, std::string_view bytes, int flags = 0);

/// One `read`; empty at the end of the input.
std::string_view read_some(const descriptor& file, std::span<char> room);

}  // namespace load
