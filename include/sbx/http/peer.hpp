#pragma once

#include "sbx/http/parser.hpp"
#include "sbx/io/watched_fd.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/socket.hpp"

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace sbx::http {

inline constexpr auto head_timeout = 10s;  // From the connect, or from a later head's first byte.
inline constexpr auto body_timeout = 60s;  // For each read of a client's body.

// The other end of one connection: a client, or the backend of a proxied request. It holds no
// buffer while idle.
class peer {
public:
    enum class role : std::uint8_t { client, backend };
    peer(io::watched_fd socket, role kind) : socket_{std::move(socket)}, role_{kind} {}
    peer(const peer&) = delete;
    peer& operator=(const peer&) = delete;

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

    // Passes on every byte until the end of the stream.
    task<> tunnel(peer& to);

    using parts = std::array<std::string_view, 4>;
    task<> write(parts bytes);

    // Writes `before`, then `data` as a chunk if there is any, then the last chunk if it is the end.
    enum class ending : std::uint8_t { more, last };
    task<> write_chunk(std::string_view before, std::string_view data, ending end);

    // Returns false if the file ends first.
    task<bool> write_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length);

    // Makes reads and transfers throw `why`, now and until it is forgotten. Writes go on, so that it can be
    // told.
    void interrupt(const sys::failure& why);
    void check_interruption() const;
    void forget_interruption() noexcept { interruption_.reset(); }

    // Only for as long as nothing else reads. An empty function ends the watch.
    void when_gone(std::function<void()> callback);
    // The same for a connection whose data is being held back: only a reset can overtake that.
    void when_reset(std::function<void()> callback);
    bool is_gone() const noexcept { return gone_; }
    bool has_hung_up() const noexcept { return sys::has_hung_up(socket_); }

    std::size_t unsent_bytes() const noexcept { return sys::unsent_bytes(socket_); }

    // Whether an idle connection is still open, with nothing unasked-for on it.
    bool is_reusable();

    // Ends our side, then reads until theirs ends: closing with unread data would destroy our answer.
    task<> close_gently(io::clock::duration at_most);
    void stop_writing() noexcept;

    // Makes the pipe that transfers between sockets share.
    static void prepare();

private:
    bool receive(std::size_t most);
    task<> await_input(io::deadline until);
    io::deadline body_deadline() const { return role_ == role::client ? io::after(body_timeout) : io::never; }
    [[noreturn]] void fail_on_end() const;

    void begin_body();
    task<> forward(peer& to, std::uint64_t& remaining, bool may_idle);

    io::watched_fd socket_;
    role role_;
    std::string input_;
    std::string part_;
    head head_;
    std::unique_ptr<parser> parser_;
    std::uint64_t body_left_ = 0;
    bool body_done_ = true;
    bool gone_ = false;
    bool broken_ = false;  // It went with an error, not an orderly close.
    std::optional<sys::failure> interruption_;
};

}  // namespace sbx::http
