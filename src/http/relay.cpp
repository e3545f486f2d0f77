#include "sbx/http/relay.hpp"

#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::http {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(
        names, [name](std::string_view known) { return text::equal_ignoring_case(name, known); });
}

// The only protocol that is offered or tunnelled. After any other, such as h2c, the client would send its
// next API request, token and all, to the backend.
constexpr std::string_view websocket_fields = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

bool is_websocket(std::string_view protocol) {
    return text::equal_ignoring_case(protocol, "websocket");
}

bool offers_websocket(const head& request) {
    return request.upgrade && std::ranges::any_of(request.fields, [](const field& one) {
               return text::equal_ignoring_case(one.name, "Upgrade") &&
                      std::ranges::any_of(text::split_list(one.value, ','), is_websocket);
           });
}

// Copies the fields that describe the message, not its connection or its framing.
void append_fields(std::string& out, const head& from, std::initializer_list<std::string_view> withheld) {
    for (const field& one : from.fields) {
        if (is_one_of(one.name, {"Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding",
                                 "Trailer", "TE", "Upgrade", "HTTP2-Settings"}) ||
            is_one_of(one.name, withheld))
            continue;
        if (from.body != framing::length && text::equal_ignoring_case(one.name, "Content-Length")) continue;
        text::append(out, one.name, ": ", one.value, "\r\n");
    }
}

task<> forward_in_chunks(peer& from, peer& to) {
    while (from.has_unread_body()) {
        const std::string_view part = co_await from.read_body();
        co_await to.write_chunk({}, part, from.has_unread_body() ? peer::ending::more : peer::ending::last);
    }
}

const sys::failure& relay_over() {
    static const sys::failure why{sys::cause::disconnected, "the other side has gone"};
    return why;
}

}  // namespace

std::string relay::request_head() const {
    const head& request = exchange_.request();
    std::string out = text::cat(request.method, " ", to_.target, " HTTP/1.1\r\n");
    append_fields(out, request, {"X-Sandbox-Token", "Authorization", "Expect"});
    if (!request.find("Host")) out += "Host: localhost\r\n";
    if (offers_websocket(request)) out += websocket_fields;
    if (request.body == framing::chunked) out += "Transfer-Encoding: chunked\r\n";
    return out += "\r\n";
}

task<> relay::run() {
    const head& request = exchange_.request();
    const std::string early_body{request.body == framing::length ? link_.client.take_body() : ""};
    // A backend may close an idle connection just as it is reused. Only a request that is safe to
    // send again takes that risk.
    const bool repeatable = !link_.client.has_unread_body() &&
                            is_one_of(request.method, {"GET", "HEAD", "OPTIONS", "PUT", "DELETE"});
    const bool fresh_enough = repeatable || io::clock::now() < link_.backend_idle_since + 500ms;
    const bool reuses =
        link_.backend && link_.backend_key == to_.key && fresh_enough && link_.backend->is_reusable();
    bool answered = false;
    try {
        answered = reuses && co_await attempt(early_body);
        if (!answered && (!reuses || repeatable)) {
            link_.backend.reset();
            link_.backend = std::make_unique<peer>(co_await to_.connect(), peer::role::backend);
            link_.backend_key = to_.key;
            answered = co_await attempt(early_body);
        }
        if (!answered)
            sys::fail(sys::cause::unreachable, "the backend closed the connection without an answer");
    } catch (...) {
        link_.backend.reset();
        throw;
    }
    link_.backend_idle_since = io::clock::now();
    if (body_failed_ || link_.closing || !link_.backend->last_head().keep_alive) link_.backend.reset();
}

task<bool> relay::attempt(std::string_view early_body) {
    try {
        const std::string head = request_head();
        co_await link_.backend->write({head, early_body});
    } catch (const sys::failure& error) {
        if (error.kind() != sys::cause::unreachable) throw;
        co_return false;
    }
    if (link_.client.has_unread_body()) {
        co_await exchange_.invite_body();
        std::vector<task<>> both;
        both.push_back(send_body());
        both.push_back(return_answer_and_stop_body());
        co_await io::run_all(std::move(both));
    } else {
        watch_client();
        co_await return_answer();
    }
    watch_.reset();
    co_return answer_began_;
}

void relay::watch_client() {
    watch_.emplace(exchange_, [this] {
        if (link_.backend) link_.backend->interrupt(relay_over());
    });
}

task<> relay::send_body() {
    peer& client = link_.client;
    client.when_reset([this] { link_.backend->interrupt(relay_over()); });
    try {
        co_await (client.last_head().body == framing::length ? client.splice_body(*link_.backend)
                                                             : forward_in_chunks(client, *link_.backend));
        if (!exchange_.complete_) watch_client();
    } catch (...) {
        const sys::failure error = sys::current_failure();
        body_failed_ = true;
        link_.closing = true;
        // A backend may answer without reading everything. Only the client's failure ends the wait.
        if (error.kind() != sys::cause::unreachable) link_.backend->interrupt(error);
    }
    if (!watch_) client.when_reset(nullptr);
}

task<> relay::return_answer_and_stop_body() {
    std::exception_ptr escaped;
    try {
        co_await return_answer();
    } catch (...) {
        escaped = std::current_exception();
    }
    if (link_.client.has_unread_body() || escaped) exchange_.interrupt(relay_over());
    if (escaped) std::rethrow_exception(escaped);
}

task<bool> relay::read_answer_head() {
    peer& backend = *link_.backend;
    const message kind = exchange_.wants_no_body() ? message::response_to_head : message::response;
    try {
        do {
            if (!co_await backend.read_head(kind, io::never)) co_return false;
        } while (backend.last_head().status / 100 == 1 && backend.last_head().status != 101);
    } catch (const sys::failure& error) {
        backend.check_interruption();
        sys::fail(sys::cause::unreachable, text::cat("the backend's answer is not usable: ", error.what()));
    }
    co_return true;
}

task<> relay::return_answer() {
    answer_began_ = co_await read_answer_head();
    if (!answer_began_) co_return;
    peer& backend = *link_.backend;
    peer& client = link_.client;
    const head& answer = backend.last_head();
    std::string head = text::cat("HTTP/1.1 ", answer.status, " ", answer.reason, "\r\n");
    append_fields(head, answer, {});
    exchange_.status_ = answer.status;
    if (answer.status == 101) co_return co_await tunnel(std::move(head));

    link_.closing = link_.closing || client.has_unread_body();
    exchange_.end_head(head, answer.body == framing::length);
    if (answer.body == framing::length) {
        co_await client.write({head, backend.take_body()});
        if (backend.has_unread_body()) co_await backend.splice_body(client);
    } else if (exchange_.request().is_http_1_0) {
        co_await client.write({head});
        while (backend.has_unread_body()) co_await client.write({co_await backend.read_body()});
    } else {
        const std::string_view first = backend.take_body();
        co_await client.write_chunk(head, first,
                                    backend.has_unread_body() ? peer::ending::more : peer::ending::last);
        co_await forward_in_chunks(backend, client);
    }
    exchange_.complete_ = true;
}

task<> relay::tunnel(std::string head) {
    if (!offers_websocket(exchange_.request()) ||
        !is_websocket(link_.backend->last_head().find("Upgrade").value_or("")) ||
        link_.client.has_unread_body()) {
        sys::fail(sys::cause::unreachable, "the backend switched to a protocol that it was not offered");
    }
    watch_.reset();
    link_.closing = exchange_.head_sent_ = exchange_.complete_ = true;
    text::append(head, websocket_fields, "\r\n");
    co_await link_.client.write({head});
    std::vector<task<>> both;
    both.push_back(one_way(link_.client, *link_.backend));
    both.push_back(one_way(*link_.backend, link_.client));
    co_await io::run_all(std::move(both));
}

task<> relay::one_way(peer& from, peer& to) {
    try {
        co_await from.tunnel(to);
        if (&from == &link_.client) co_return;  // The backend may have more to say.
    } catch (...) {
        if (sys::current_failure().kind() == sys::cause::unreachable)
            co_return;  // Likewise: its last words are on their way.
    }
    exchange_.interrupt(relay_over());
}

}  // namespace sbx::http
