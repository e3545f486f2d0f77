// Reading and writing messages.
#include "sbx/http/peer.hpp"

#include "sbx/text/strings.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace sbx::http {
namespace {

constexpr std::size_t head_read_bytes = 8 << 10;  // Small, so that most of a large body is left for splice.
constexpr std::size_t body_read_bytes = 256 << 10;

}  // namespace

bool peer::receive(std::size_t most) {
    static char buffer[body_read_bytes];  // One for all connections.
    if (broken_) return false;
    const ssize_t got = ::recv(socket_.raw(), buffer, most, 0);
    try {
        if (got > 0) input_.append(buffer, got);
    } catch (const std::bad_alloc&) {
        gone_ = broken_ = true;  // The stream has a hole now, so nothing after it may be used.
        interrupt(sys::current_failure());
        return false;
    }
    broken_ = broken_ || (got < 0 && errno != EAGAIN);
    gone_ = gone_ || got == 0 || broken_;
    return got > 0;
}

void peer::check_interruption() const {
    if (interruption_) throw sys::failure{*interruption_};
}

void peer::fail_on_end() const {
    if (role_ == role::backend)
        sys::fail(sys::cause::unreachable,
                  "the backend closed the connection before its answer was complete");
    sys::fail_invalid("the connection ended before the request was complete");
}

task<> peer::await_input(io::deadline until) {
    check_interruption();
    if (gone_) fail_on_end();
    if (!co_await socket_.readable(until))
        sys::fail(sys::cause::timed_out, "the request did not arrive in time");
    check_interruption();
}

task<bool> peer::read_head(message kind, io::deadline first_byte_by, io::deadline whole_by) {
    head_ = {};
    std::string{}.swap(part_);
    // Some clients end a body with one line break too many.
    while (input_.erase(0, input_.find_first_not_of("\r\n")).empty()) {
        std::string{}.swap(input_);
        check_interruption();
        if (gone_ || !co_await socket_.readable(first_byte_by)) co_return false;
        receive(head_read_bytes);
    }
    whole_by = std::min(whole_by, role_ == role::client ? io::after(head_timeout) : io::never);
    parser_ = parser::make(kind, head_);
    for (input_.erase(0, parser_->put_head(input_)); !parser_->has_head();
         input_.erase(0, parser_->put_head(input_))) {
        do {
            co_await await_input(whole_by);
        } while (!receive(head_read_bytes));
    }
    begin_body();
    co_return true;
}

void peer::begin_body() {
    body_left_ = head_.length;
    body_done_ = head_.body == framing::length && body_left_ == 0;
    if (head_.body != framing::chunked) parser_.reset();
}

std::string_view peer::take_body() {
    part_.clear();
    if (body_done_) return {};
    if (head_.body == framing::chunked) {
        input_.erase(0, parser_->put_chunks(input_, part_));
        body_done_ = parser_->has_last_chunk();
    } else if (head_.body == framing::until_close) {
        part_.swap(input_);
        body_done_ = gone_ && !broken_;
    } else {
        part_.swap(input_);
        if (part_.size() > body_left_) {
            input_.assign(part_, body_left_);
            part_.resize(body_left_);
        }
        body_left_ -= part_.size();
        body_done_ = body_left_ == 0;
    }
    return part_;
}

task<std::string_view> peer::read_body() {
    while (take_body().empty() && !body_done_) {
        co_await await_input(body_deadline());
        receive(body_read_bytes);
    }
    co_return part_;
}

task<> peer::write(parts bytes) {
    while (std::ranges::any_of(bytes, [](std::string_view part) { return !part.empty(); })) {
        std::array<iovec, std::tuple_size_v<parts>> vectors{};
        std::ranges::transform(bytes, vectors.begin(), [](std::string_view part) {
            return iovec{const_cast<char*>(part.data()), part.size()};
        });
        msghdr message{};
        message.msg_iov = vectors.data();
        message.msg_iovlen = vectors.size();
        ssize_t sent = ::sendmsg(socket_.raw(), &message, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN) {
            sys::fail(role_ == role::client ? sys::cause::disconnected : sys::cause::unreachable,
                      "the connection was closed");
        }
        if (sent < 0) {
            if (role_ == role::backend) check_interruption();
            co_await socket_.writable();
            continue;
        }
        for (std::string_view& part : bytes) {
            const auto used = std::min<ssize_t>(sent, std::ssize(part));
            part.remove_prefix(used);
            sent -= used;
        }
    }
}

task<> peer::write_chunk(std::string_view before, std::string_view data, ending end) {
    const std::string size_line = data.empty() ? "" : text::to_digits(data.size(), 16) + "\r\n";
    const std::string_view after = end == ending::last ? "\r\n0\r\n\r\n" : "\r\n";
    co_await write({before, size_line, data, after.substr(data.empty() ? 2 : 0)});
}

void peer::interrupt(const sys::failure& why) {
    if (!interruption_) interruption_ = why;
    socket_.wake_waiters();
}

void peer::when_gone(std::function<void()> callback) {
    if (!callback) {
        socket_.when_readable(nullptr);
        return when_reset(nullptr);
    }
    if (gone_) return callback();
    // What arrives meanwhile is the next request. Past a head's worth, it can wait in the kernel.
    if (input_.size() > most_head_bytes) return when_reset(std::move(callback));
    socket_.when_readable([this, callback = std::move(callback)] {
        receive(head_read_bytes);
        when_gone(callback);
    });
}

void peer::when_reset(std::function<void()> callback) {
    if (!callback) return socket_.when_broken(nullptr);
    socket_.when_broken([this, callback = std::move(callback)] {
        gone_ = broken_ = true;
        callback();
    });
}

bool peer::is_reusable() {
    return !interruption_ && body_done_ && !receive(1) && !gone_ && input_.empty();
}

void peer::stop_writing() noexcept {
    ::shutdown(socket_.raw(), SHUT_WR);
}

task<> peer::close_gently(io::clock::duration at_most) {
    stop_writing();
    const io::deadline give_up = io::after(at_most);
    while (!gone_ && io::clock::now() < give_up &&
           co_await socket_.readable(std::min(give_up, io::after(2s)))) {
        input_.clear();
        receive(body_read_bytes);
    }
}

}  // namespace sbx::http
