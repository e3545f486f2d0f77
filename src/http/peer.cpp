// Reading and writing messages.
#include "sbx/http/peer.hpp"

#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/http/chunk_encode.hpp>

#include <algorithm>

namespace sbx::http {
namespace {

constexpr std::size_t head_read_bytes = 8 << 10;  // Small, so that most of a large body is left for splice.
constexpr std::size_t body_read_bytes = 256 << 10;

}  // namespace

peer::peer(io::socket socket, role kind) : socket_{std::move(socket)}, role_{kind} {
    socket_.non_blocking(true);
}

bool peer::receive(std::size_t max_bytes) {
    static char buffer[body_read_bytes];  // One for all connections.
    if (broken_) return false;
    boost::system::error_code error;
    const std::size_t got = socket_.read_some(io::asio::buffer(buffer, max_bytes), error);
    broken_ = true;  // If there is no memory for them, the stream has a hole.
    input_.append(buffer, got);
    gone_ = error && error != io::asio::error::would_block;
    broken_ = gone_ && error != io::asio::error::eof;
    return got > 0;
}

void peer::fail_on_end() const {
    if (role_ == role::backend)
        sys::fail(sys::cause::unreachable,
                  "the backend closed the connection before its answer was complete");
    sys::fail_invalid("the connection ended before the request was complete");
}

task<> peer::await_input(io::deadline until) try {
    if (gone_ || broken_) fail_on_end();
    if (!co_await io::readable(socket_, until))
        sys::fail(sys::cause::timed_out, "the request did not arrive in time");
} catch (const sys::failure& error) {
    // A client that has closed its side may have sent everything, and no read can wait any more.
    if (error.kind() != sys::cause::cancelled || role_ != role::client || !has_hung_up()) throw;
}

task<bool> peer::read_head(message kind, io::deadline first_byte_by, io::deadline whole_by) {
    head_ = {};
    std::string{}.swap(part_);
    // Some clients end a body with one line break too many.
    while (input_.erase(0, input_.find_first_not_of("\r\n")).empty()) {
        std::string{}.swap(input_);
        if (gone_ || !co_await io::readable(socket_, first_byte_by)) co_return false;
        receive(head_read_bytes);
    }
    whole_by = std::min(whole_by, within(head_timeout));
    parser_ = parser::make(kind, head_);
    for (;;) {
        // Beast insists on the space before a reason phrase, even if there is none.
        constexpr std::size_t status_end = std::string_view{"HTTP/1.1 200"}.size();
        if (role_ == role::backend && input_.starts_with("HTTP/") && input_.find('\r') == status_end)
            input_.insert(status_end, " ");
        input_.erase(0, parser_->put_head(input_));
        if (parser_->has_head()) break;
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
        co_await await_input(within(body_timeout));
        receive(body_read_bytes);
    }
    co_return part_;
}

task<> peer::write(std::array<io::asio::const_buffer, 8> parts) {
    const io::deadline give_up = is_stranger() ? io::after(stranger_write_timeout) : io::never;
    for (boost::beast::buffers_suffix<decltype(parts)> rest{parts}; io::asio::buffer_size(rest) > 0;) {
        boost::system::error_code error;
        rest.consume(socket_.write_some(rest, error));
        if (error && (error != io::asio::error::would_block || !co_await io::writable(socket_, give_up))) {
            sys::fail(role_ == role::backend ? sys::cause::unreachable : sys::cause::cancelled,
                      "the connection was closed");
        }
    }
}

task<> peer::write(std::string_view first, std::string_view second) {
    return write({io::asio::buffer(first), io::asio::buffer(second)});
}

task<> peer::write_chunk(std::string_view before, std::string_view data, ending end) {
    const auto chunk = boost::beast::http::make_chunk(io::asio::const_buffer{data.data(), data.size()});
    const auto last_chunk = boost::beast::http::make_chunk_last();
    std::array<io::asio::const_buffer, 8> parts{io::asio::buffer(before)};
    auto next = parts.begin() + 1;
    if (!data.empty()) next = std::copy(chunk.begin(), chunk.end(), next);
    if (end == ending::last) std::copy(last_chunk.begin(), last_chunk.end(), next);
    co_await write(parts);
}

bool peer::is_reusable() {
    return body_done_ && !receive(1) && !gone_ && input_.empty();
}

void peer::stop_writing() noexcept {
    boost::system::error_code ignored;
    socket_.shutdown(io::socket::shutdown_send, ignored);
}

void peer::abort() noexcept {
    boost::system::error_code ignored;
    socket_.set_option(io::socket::linger{true, 0}, ignored);
    socket_.close(ignored);
    gone_ = broken_ = true;
}

task<> peer::close_gently(io::clock::duration at_most) {
    stop_writing();
    const io::deadline give_up = io::after(at_most);
    while (!gone_ && !broken_ && io::clock::now() < give_up &&
           co_await io::readable(socket_, std::min(give_up, io::after(2s)))) {
        input_.clear();
        receive(body_read_bytes);
    }
}

}  // namespace sbx::http
