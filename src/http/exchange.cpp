#include "sbx/http/exchange.hpp"

#include "sbx/http/serializer.hpp"
#include "sbx/io/workers.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::http {
namespace {

void require_within(std::uint64_t size, std::uint64_t limit) {
    if (size > limit)
        sys::fail(sys::cause::too_large,
                  fmt::format("the request body is larger than the limit of {} bytes", limit));
}

}  // namespace

exchange::exchange(connection& over, std::shared_ptr<io::budget> memory)
    : connection_{over}, target_{target::split(request().target)}, budget_{std::move(memory)},
      expects_100_{!request().is_http_1_0 && over.client.has_unread_body() &&
                   text::equal_ignoring_case(field("Expect").value_or(""), "100-continue")} {
    connection_.closing = connection_.closing || !request().keep_alive;
    connection_.watch_from(io::after(1s));
}

exchange::~exchange() {
    connection_.closing = connection_.closing || !complete_ || connection_.client.has_unread_body();
    connection_.watch_from(io::never);
}

io::reservation& exchange::memory() {
    if (!memory_) memory_ = std::make_shared<io::reservation>(budget_);
    return *memory_;
}

std::optional<std::string_view> exchange::bearer_token() const noexcept {
    std::string_view value = field("Authorization").value_or("");
    if (!text::equal_ignoring_case(text::take_until(value, ' '), "Bearer")) return std::nullopt;
    return text::trim(value);
}

task<> exchange::send_100_continue() {
    if (std::exchange(expects_100_, false))
        co_await connection_.client.write("HTTP/1.1 100 Continue\r\n\r\n");
}

task<std::string_view> exchange::read_some() {
    if (expects_100_) co_await send_100_continue();
    co_return co_await connection_.client.read_body();
}

std::optional<std::string_view> exchange::take_whole() {
    if (!connection_.client.holds_whole_body()) return std::nullopt;
    return connection_.client.take_body();
}

task<std::string> exchange::read_body(std::size_t limit) {
    require_within(request().length, limit);
    co_await memory().grow_to(request().length);
    std::string body;
    body.reserve(request().length);  // Not resident until it arrives.
    body = connection_.client.take_body();
    while (connection_.client.has_unread_body() && body.size() <= limit) {
        body += co_await read_some();
        co_await memory().grow_to(body.size());
    }
    require_within(body.size(), limit);
    co_return body;
}

task<std::uint64_t> exchange::read_into(sys::fd_view file, std::uint64_t offset, std::uint64_t limit,
                                        std::string_view name) {
    require_within(request().length, limit);
    co_await send_100_continue();
    if (request().body == framing::length) {
        co_await connection_.client.splice_body(file, offset, name);
        co_return request().length;
    }
    std::uint64_t size = 0;
    for (std::string_view part = co_await read_some(); !part.empty(); part = co_await read_some()) {
        require_within(size + part.size(), limit);
        co_await io::offload([&] { sys::write_at(file, part, offset + size, name); });
        size += part.size();
    }
    co_return size;
}

void exchange::add_field(std::string name, std::string_view value) {
    fields_.emplace_back(std::move(name), std::string{value});
}

std::string exchange::finish_head(head answer) {
    if (answer.body != framing::length)
        answer.body = request().is_http_1_0 ? framing::until_close : framing::chunked;
    // After a body that nobody has read, the next request cannot be found.
    connection_.closing =
        connection_.closing || answer.body == framing::until_close || connection_.client.has_unread_body();
    if (connection_.closing || request().is_http_1_0)
        answer.fields.emplace_back("Connection", connection_.closing ? "close" : "keep-alive");
    std::string bytes = serialize(answer);
    status_ = answer.status;
    return bytes;
}

std::string exchange::make_head(int status, std::string_view type, std::optional<std::uint64_t> length) {
    // A body that nobody wanted is skipped if it is all here.
    if (!connection_.closing && request().body == framing::length) connection_.client.take_body();
    add_field("Content-Type", type);
    if (length) {
        add_field("Content-Length", std::to_string(*length));
        connection_.watch_from(io::never);
    }
    return finish_head({.status = status,
                        .fields = std::exchange(fields_, {}),
                        .body = length ? framing::length : framing::chunked});
}

task<> exchange::respond(std::string_view body, std::string_view type, int status) {
    const std::string head = make_head(status, type, body.size());
    co_await connection_.client.write(head, wants_no_body() ? "" : body);
    complete_ = true;
}

task<> exchange::respond_with_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length) {
    const std::string head = make_head(200, "application/octet-stream", length);
    co_await connection_.client.write(head);
    complete_ = wants_no_body() || co_await connection_.client.write_file(file, offset, length);
}

task<> exchange::send(std::string_view data, peer::ending end) {
    std::string head;
    if (status_ == 0) {
        add_field("Cache-Control", "no-cache");
        add_field("X-Accel-Buffering", "no");
        head = make_head(200, stream_type_, std::nullopt);
    }
    if (wants_no_body()) {
        co_await connection_.client.write(head);
        complete_ = true;
        sys::fail(sys::cause::cancelled, "a HEAD request wants no more");
    }
    co_await (request().is_http_1_0 ? connection_.client.write(head, data)
                                    : connection_.client.write_chunk(head, data, end));
    complete_ = end == peer::ending::last;
}

void exchange::note_command_started() {
    command_started_ = true;
    connection_.watch_from({});
}

void exchange::cancel(const sys::failure& why) {
    if (!command_started_) connection_.cancel(why);
}

}  // namespace sbx::http
