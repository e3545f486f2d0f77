#include "sbx/http/relay.hpp"

#include "sbx/http/serializer.hpp"
#include "sbx/sys/log.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::http {
namespace {

template <class Names = std::initializer_list<std::string_view>>
bool is_one_of(std::string_view name, const Names& names) {
    return std::ranges::any_of(
        names, [name](std::string_view known) { return text::equal_ignoring_case(name, known); });
}

// The items of every field of this name.
std::vector<std::string> items_of(const head& message, std::string_view name) {
    std::string joined;
    for (const field& one : message.fields) {
        if (is_one_of(one.name, {name})) joined.append(one.value) += ',';
    }
    return text::split_list(joined, ',');
}

// The only protocol that is offered or tunnelled. After any other, such as h2c, the client would send its
// next API request, token and all, to the backend.
bool offers_websocket(const head& request) {
    return request.upgrade && is_one_of("websocket", items_of(request, "Upgrade"));
}

void add_upgrade(head& message) {
    message.fields.insert(message.fields.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
}

// The message without the fields that describe its connection.
head end_to_end(head message) {
    const std::vector<std::string> named = items_of(message, "Connection");
    constexpr std::size_t max_named = 64;  // Each is compared with every field.
    if (named.size() > max_named) sys::fail_invalid("malformed HTTP: Connection names over 64 fields");
    std::erase_if(message.fields, [&](const field& one) {
        if (is_one_of(one.name, {"Content-Length"})) return message.body != framing::length;
        return is_one_of(one.name, {"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization",
                                    "Transfer-Encoding", "Trailer", "TE", "Upgrade", "HTTP2-Settings"}) ||
               is_one_of(one.name, named);
    });
    return message;
}

task<> forward_in_chunks(peer& from, peer& to) {
    while (from.has_unread_body()) {
        const std::string_view part = co_await from.read_body();
        co_await to.write_chunk({}, part, from.has_unread_body() ? peer::ending::more : peer::ending::last);
    }
}

// A backend may answer without reading everything, so its closing is no failure yet.
task<> until_backend_closes(task<> sending) try {
    co_await std::move(sending);
} catch (const sys::failure& error) {
    if (error.kind() != sys::cause::unreachable) throw;
}

// Each direction runs to its own end, as over plain TCP.
class two_way_tunnel {
public:
    explicit two_way_tunnel(std::array<peer*, 2> ends) : ends_{ends} {}

    task<> run() {
        co_await io::for_each_index(2, 2,
                                    [this](std::size_t i) { return pass(*ends_.at(i), *ends_.at(1 - i)); });
    }

private:
    task<> pass(peer& from, peer& to) {
        // A client that has given up looks like one that has only closed its side.
        constexpr auto half_closed_idle_timeout = 5min;
        try {
            co_await from.tunnel(to);
        } catch (const sys::failure& error) {
            log::debug("tunnel: {}", error.what());  // What `to` has sent may still be on its way.
        }
        --open_directions_;
        changed_.notify();
        for (std::optional<std::uint64_t> seen; open_directions_ > 0;) {
            if (std::exchange(seen, to.bytes_forwarded()) == to.bytes_forwarded()) {
                from.abort();
                co_return to.abort();
            }
            co_await changed_.wait(io::after(half_closed_idle_timeout));
        }
    }

    std::array<peer*, 2> ends_;
    int open_directions_ = 2;
    io::event changed_;
};

}  // namespace

std::string relay::request_head() const {
    head request = end_to_end(exchange_.request());
    request.remove("Expect");
    to_.edit_request(request);
    request.target = to_.target;
    if (!request.find("Host")) request.fields.emplace_back("Host", "localhost");
    if (offers_websocket(exchange_.request())) add_upgrade(request);
    return serialize(request);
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
    if (link_.closing || !link_.backend->last_head().keep_alive) link_.backend.reset();
}

task<bool> relay::attempt(std::string_view early_body) {
    const std::string head = request_head();
    co_await until_backend_closes(link_.backend->write(head, early_body));
    if (link_.client.has_unread_body()) {
        co_await exchange_.send_100_continue();
        co_await io::alongside(return_answer(), until_backend_closes(send_body()));
    } else {
        co_await return_answer();
    }
    co_return answer_began_;
}

task<> relay::send_body() try {
    peer& client = link_.client;
    co_await (client.last_head().body == framing::length ? client.splice_body(*link_.backend)
                                                         : forward_in_chunks(client, *link_.backend));
} catch (...) {
    link_.closing = true;
    throw;
}

task<bool> relay::read_answer_head() try {
    const message kind = exchange_.wants_no_body() ? message::response_to_head : message::response;
    while (co_await link_.backend->read_head(kind, io::never)) {
        head& answer = answer_ = end_to_end(link_.backend->last_head());
        to_.edit_answer(answer);
        if (answer.status / 100 != 1 || answer.status == 101) co_return true;
        if (answer.status == 100 || exchange_.request().is_http_1_0) continue;
        const std::string interim = serialize(answer);
        co_await link_.client.write(interim);
    }
    co_return false;
} catch (const sys::failure& error) {
    if (error.kind() == sys::cause::cancelled) throw;
    sys::fail(sys::cause::unreachable, fmt::format("the backend's answer is not usable: {}", error.what()));
}

task<> relay::return_answer() {
    answer_began_ = co_await read_answer_head();
    if (!answer_began_) co_return;
    peer& backend = *link_.backend;
    peer& client = link_.client;
    if (backend.last_head().status == 101) co_return co_await upgrade(std::move(answer_));

    const std::string head = exchange_.finish_head(std::move(answer_));
    if (backend.last_head().body == framing::length) {
        co_await client.write(head, backend.take_body());
        if (backend.has_unread_body()) co_await backend.splice_body(client);
    } else if (exchange_.request().is_http_1_0) {
        co_await client.write(head);
        while (backend.has_unread_body()) co_await client.write(co_await backend.read_body());
    } else {
        const std::string_view first = backend.take_body();
        co_await client.write_chunk(head, first,
                                    backend.has_unread_body() ? peer::ending::more : peer::ending::last);
        co_await forward_in_chunks(backend, client);
    }
    exchange_.complete_ = true;
}

task<> relay::upgrade(head answer) {
    peer& backend = *link_.backend;
    if (!offers_websocket(exchange_.request()) ||
        !is_one_of(backend.last_head().find("Upgrade").value_or(""), {"websocket"}) ||
        link_.client.has_unread_body()) {
        sys::fail(sys::cause::unreachable, "the backend switched to a protocol that it was not offered");
    }
    add_upgrade(answer);
    co_await begin_tunnel(std::move(answer));
    // WebSocket has no half-close, so it is over when the backend's side is.
    co_await io::alongside(backend.tunnel(link_.client), until_backend_closes(link_.client.tunnel(backend)));
}

task<> relay::run_tunnel() {
    if (link_.client.has_unread_body()) sys::fail_invalid("malformed HTTP: CONNECT has no body");
    link_.backend.reset();
    link_.backend = std::make_unique<peer>(co_await to_.connect(), peer::role::backend);
    co_await begin_tunnel({.status = 200});
    co_await two_way_tunnel{{&link_.client, link_.backend.get()}}.run();
}

task<> relay::begin_tunnel(head answer) {
    link_.watch_from(io::never);  // The backend may have more to say to a client that has closed its side.
    link_.closing = true;
    exchange_.status_ = answer.status;
    const std::string bytes = serialize(answer);
    co_await link_.client.write(bytes);
}

}  // namespace sbx::http
