#pragma once

#include "sbx/http/parser.hpp"
#include "sbx/io/descriptor.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/socket.hpp"

#include <memory>
#include <string>
#include <string_view>

namespace sbx::http {

inline constexpr auto head_timeout = 10s;  // From the connect, or from a later head's first byte.
inline constexpr auto stranger_write_timeout = 10s;
inline constexpr auto body_timeout = 60s;  // For each read of a client's body.

// The other end of one connection: a client, or the backend of a proxied request. It holds no
// buffer while idle.
class peer {
public:
    enum class role : std::uint8_t { stranger, client, backend };  // A stranger has not authenticated yet.
    peer(io::socket socket, role kind);
    peer(const peer&) = delete;
    peer& operator=(const peer&) = delete;

    io::socket& socket() noexcept { return socket_; }
    bool is_stranger() const noexcept { return role_ == role::stranger; }
    void note_authenticated() noexcept { role_ = role::client; }

    // Returns false if the connection ended, or `first_byte_by` passed, before a message began.
    task<bool> read_head(message kind, io::deadline first_byte_by, io::deadline whole_by = io::never);
    const head& last_head() const noexcept { return head_; }

    bool has_unread_body() const noexcept { return !body_done_; }

    bool holds_whole_body() const noexcept {
        return head_.body == framing::length && input_.size() >= body_left_;
    }

    // What has arrived of the body so far; empty if nothing has. Valid until the next read.
    std::string_view take_body();

    // The same, but it waits. Empty at the end of the body.
    task<std::string_view> read_body();

    // Each moves the rest of a body that has a length, inside the kernel.
    task<> splice_body(sys::fd_view file, std::uint64_t offset, std::string_view name);
    task<> splice_body(peer& to);

    // Passes on every byte, and then the end of the stream: a reset as a reset.
    task<> tunnel(peer& to);
    std::uint64_t bytes_forwarded() const noexcept { return forwarded_; }

    task<> write(std::string_view first, std::string_view second = {});

    // Writes `before`, then `data` as a chunk if there is any, then the last chunk if it is the end.
    enum class ending : std::uint8_t { more, last };
    task<> write_chunk(std::string_view before, std::string_view data, ending end);

    // Returns false if the file ends first.
    task<bool> write_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length);

    bool has_hung_up() noexcept { return sys::has_hung_up(io::view_of(socket_)); }
    std::size_t unsent_bytes() noexcept { return sys::unsent_bytes(io::view_of(socket_)); }

    // Whether an idle connection is still open, with nothing unasked-for on it.
    bool is_reusable();

    // Ends our side, then reads until theirs ends: closing with unread data would destroy our answer.
    task<> close_gently(io::clock::duration at_max_bytes);
    void stop_writing() noexcept;

    // Closes it with a reset, so that the other end cannot take what it has for the whole.
    void abort() noexcept;

    // Makes the pipe that transfers between sockets share.
    static void prepare();

private:
    bool receive(std::size_t most);
    task<> await_input(io::deadline until);
    task<> write(std::array<io::asio::const_buffer, 8> parts);
    io::deadline within(io::clock::duration timeout) const {
        return role_ == role::backend ? io::never : io::after(timeout);
    }
    [[noreturn]] void fail_on_end() const;

    void begin_body();
    task<> forward(peer& to, std::uint64_t& remaining, bool may_idle);

    io::socket socket_;
    role role_;
    std::string input_;
    std::string part_;
    head head_;
    std::unique_ptr<parser> parser_;
    std::uint64_t body_left_ = 0;
    std::uint64_t forwarded_ = 0;
    bool body_done_ = true;
    bool gone_ = false;
    bool broken_ = false;  // It went with an error, not an orderly close.
};

}  // namespace sbx::http
