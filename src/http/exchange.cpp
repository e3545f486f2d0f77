#include "sbx/http/exchange.hpp"

#include "sbx/io/workers.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::http {
namespace {

std::string_view reason_phrase(int status) noexcept {
    constexpr std::pair<int, std::string_view> phrases[] = {{200, "OK"},
                                                            {400, "Bad Request"},
                                                            {401, "Unauthorized"},
                                                            {403, "Forbidden"},
                                                            {404, "Not Found"},
                                                            {405, "Method Not Allowed"},
                                                            {408, "Request Timeout"},
                                                            {409, "Conflict"},
                                                            {413, "Content Too Large"},
                                                            {431, "Request Header Fields Too Large"},
                                                            {502, "Bad Gateway"},
                                                            {503, "Service Unavailable"},
                                                            {507, "Insufficient Storage"}};
    for (const auto& [known, phrase] : phrases) {
        if (known == status) return phrase;
    }
    return "Internal Server Error";
}

void require_within(std::uint64_t size, std::uint64_t limit) {
    if (size > limit)
        sys::fail(sys::cause::too_large,
                  text::cat("the request body is larger than the limit of ", limit, " bytes"));
}

}  // namespace

exchange::exchange(connection& over)
    : connection_{over}, target_{target::split(request().target)},
      awaits_invitation_{!request().is_http_1_0 && over.client.has_unread_body() &&
                         text::equal_ignoring_case(field("Expect").value_or(""), "100-continue")} {
    connection_.closing = connection_.closing || !request().keep_alive;
}

exchange::~exchange() {
    connection_.closing = connection_.closing || !complete_ || connection_.client.has_unread_body();
    connection_.client.forget_interruption();  // The answer may have promised to keep the connection.
}

std::optional<std::string_view> exchange::bearer_token() const noexcept {
    std::string_view value = field("Authorization").value_or("");
    if (!text::equal_ignoring_case(text::take_until(value, ' '), "Bearer")) return std::nullopt;
    return text::trim(value);
}

task<> exchange::invite_body() {
    if (std::exchange(awaits_invitation_, false))
        co_await connection_.client.write({"HTTP/1.1 100 Continue\r\n\r\n"});
}

task<std::string_view> exchange::read_some() {
    if (awaits_invitation_) co_await invite_body();
    co_return co_await connection_.client.read_body();
}

std::optional<std::string_view> exchange::take_whole_body() {
    if (!connection_.client.holds_whole_body()) return std::nullopt;
    return connection_.client.take_body();
}

task<std::string> exchange::read_body(std::size_t limit) {
    require_within(request().length, limit);
    std::string body;
    body.reserve(request().length);  // Not resident until it arrives.
    body = connection_.client.take_body();
    while (connection_.client.has_unread_body() && body.size() <= limit) body += co_await read_some();
    require_within(body.size(), limit);
    co_return body;
}

task<std::uint64_t> exchange::read_body_into(sys::fd_view file, std::uint64_t offset, std::uint64_t limit,
                                             std::string_view name) {
    require_within(request().length, limit);
    co_await invite_body();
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

void exchange::add_field(std::string_view name, std::string_view value) {
    text::append(extra_fields_, name, ": ", value, "\r\n");
}

void exchange::end_head(std::string& head, bool has_length) {
    if (!has_length && request().is_http_1_0) connection_.closing = true;
    if (!has_length && !request().is_http_1_0) head += "Transfer-Encoding: chunked\r\n";
    head += connection_.closing     ? "Connection: close\r\n\r\n"
            : request().is_http_1_0 ? "Connection: keep-alive\r\n\r\n"
                                    : "\r\n";
    head_sent_ = true;
}

std::string exchange::make_head(int status, std::string_view type, std::optional<std::uint64_t> length) {
    // A body that nobody wanted is skipped if it is all here. Otherwise the next request cannot be found.
    if (!connection_.closing && request().body == framing::length) connection_.client.take_body();
    connection_.closing = connection_.closing || connection_.client.has_unread_body();
    status_ = status;
    std::string head;
    head.reserve(200);
    text::append(head, "HTTP/1.1 ", status, " ", reason_phrase(status), "\r\nContent-Type: ", type, "\r\n",
                 extra_fields_);
    if (length) text::append(head, "Content-Length: ", *length, "\r\n");
    end_head(head, length.has_value());
    return head;
}

task<> exchange::respond(std::string_view body, std::string_view type, int status) {
    const std::string head = make_head(status, type, body.size());
    co_await connection_.client.write({head, wants_no_body() ? "" : body});
    complete_ = true;
}

task<> exchange::respond_with_file(sys::fd_view file, std::uint64_t offset, std::uint64_t length) {
    const std::string head = make_head(200, "application/octet-stream", length);
    co_await connection_.client.write({head});
    complete_ = wants_no_body() || co_await connection_.client.write_file(file, offset, length);
}

void exchange::begin_stream(std::string_view type) {
    stream_type_ = type;
}

task<> exchange::send(std::string_view data, peer::ending end) {
    std::string head;
    if (!head_sent_) {
        extra_fields_ += "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n";
        head = make_head(200, stream_type_, std::nullopt);
    }
    if (wants_no_body()) {
        co_await connection_.client.write({head});
        complete_ = true;
        sys::fail(sys::cause::disconnected, "a HEAD request wants no more");
    }
    co_await (request().is_http_1_0 ? connection_.client.write({head, data})
                                    : connection_.client.write_chunk(head, data, end));
    complete_ = end == peer::ending::last;
}

exchange::departure_watch::departure_watch(exchange& watched, std::function<void()> on_gone)
    : client_{watched.connection_.client} {
    client_.when_gone(std::move(on_gone));
}

exchange::departure_watch::~departure_watch() {
    client_.when_gone(nullptr);
}

void exchange::require_client() const {
    if (connection_.client.is_gone()) sys::fail(sys::cause::disconnected, "the client has gone");
}

void exchange::interrupt(const sys::failure& why) {
    connection_.client.interrupt(why);
    if (connection_.backend) connection_.backend->interrupt(why);
}

}  // namespace sbx::http
