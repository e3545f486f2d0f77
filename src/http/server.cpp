#include "sbx/http/server.hpp"

#include "sbx/sys/log.hpp"

#include <boost/scope/scope_exit.hpp>

#include <sys/socket.h>

namespace sbx::http {
namespace {

// Longer than common front proxies wait, so that it is never we who close under their feet.
constexpr auto authenticated_idle_timeout = 11min;
constexpr std::size_t most_being_turned_away = 128;  // Beyond this: close without a word.

class counted {
public:
    explicit counted(std::size_t& count) noexcept : count_{++count} {}
    counted(const counted&) = delete;
    counted& operator=(const counted&) = delete;
    ~counted() { --count_; }

private:
    std::size_t& count_;
};

}  // namespace

int status_for(sys::cause kind) noexcept {
    switch (kind) {
        case sys::cause::unauthorized: return 403;
        case sys::cause::not_found: return 404;
        case sys::cause::wrong_method: return 405;
        case sys::cause::timed_out: return 408;
        case sys::cause::conflict: return 409;
        case sys::cause::too_large: return 413;
        case sys::cause::head_too_large: return 431;
        case sys::cause::unreachable: return 502;
        case sys::cause::exhausted: return 503;
        case sys::cause::no_space: return 507;
        default: return 400;
    }
}

server::server(sys::unique_fd listener, std::size_t most_connections)
    : listener_{std::move(listener)}, most_connections_{most_connections} {
    peer::prepare();
}

void server::start(service& api) {
    api_ = &api;
    io::spawn("accept", accept_forever());
}

void server::stop_accepting() {
    listener_ = {};
}

task<> server::drain() {
    while (traffic_.requests_in_progress > 0 || unsent_bytes() > 0) co_await io::sleep_for(5ms);
}

std::size_t server::unsent_bytes() const noexcept {
    std::size_t bytes = 0;
    for (const peer* client : clients_) bytes += client->unsent_bytes();
    return bytes;
}

task<> server::accept_forever() {
    while (listener_) {
        bool starved = false;
        try {
            sys::unique_fd socket{::accept4(listener_.raw(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
            starved = !socket && errno != EAGAIN && errno != ECONNABORTED;
            if (socket) {
                io::spawn("connection", serve(io::watched_fd{std::move(socket)}));
                if (++accepted_ % 32 != 0) continue;  // Now and then the others get a turn.
            }
        } catch (const std::exception&) {
            starved = true;
        }
        // Out of descriptors, the listener stays readable. Clients wait in its backlog meanwhile.
        if (starved) {
            co_await io::sleep_for(20ms);
        } else {
            co_await listener_.readable();
        }
    }
}

task<> server::serve(io::watched_fd socket) {
    connection link{.client = {std::move(socket), peer::role::client}};
    const bool is_full = traffic_.connections >= most_connections_;
    if (is_full && being_turned_away_ >= most_being_turned_away) co_return;
    const counted place{is_full ? being_turned_away_ : traffic_.connections};
    const boost::scope::scope_exit unlist{
        [this, listed = clients_.insert(&link.client).first] { clients_.erase(listed); }};
    std::optional<sys::failure> error;
    try {
        if (is_full)
            sys::fail(sys::cause::exhausted,
                      text::cat("too many connections: the limit is ", most_connections_));
        co_await serve_requests(link);
    } catch (...) {
        error = sys::current_failure();
    }
    if (error) {
        link.closing = true;
        exchange unread{link};
        co_await refuse(unread, *std::move(error));
    }
    link.backend.reset();
    if (link.closing) co_await link.client.close_gently(is_full ? 1s : 10s);
    while (!listener_ && link.client.unsent_bytes() > 0) co_await io::sleep_for(5ms);
}

task<> server::serve_requests(connection& link) {
    const io::deadline first_by = io::after(head_timeout);
    bool has_request = co_await link.client.read_head(message::request, first_by, first_by);
    while (has_request) {
        co_await answer(link);
        if (link.closing) co_return;
        has_request = co_await link.client.read_head(
            message::request, io::after(link.authenticated ? authenticated_idle_timeout : head_timeout));
    }
}

task<> server::answer(connection& link) {
    const counted in_progress{traffic_.requests_in_progress};
    exchange request{link};
    std::optional<sys::failure> error;
    try {
        if (!listener_) sys::fail(sys::cause::exhausted, "the server is shutting down");
        co_await api_->handle(request);
    } catch (...) {
        error = sys::current_failure();
    }
    link.closing = link.closing || !listener_;
    if (error && request.can_still_refuse()) co_return co_await refuse(request, *std::move(error));
    traffic_.by_status.count(text::cat(request.status()));
}

task<> server::refuse(exchange& request, sys::failure error) {
    if (error.kind() == sys::cause::disconnected) co_return;
    if (request.has_started_command() && error.kind() == sys::cause::exhausted) {
        error = {sys::cause::conflict, text::cat("the command was started, but ", error.what())};
    }
    const refusal told = api_->describe(error);
    traffic_.by_status.count(text::cat(told.status));
    try {
        co_await request.respond(told.body, json_type, told.status);
    } catch (const sys::failure& gone) {
        log::debug(gone.what());
    }
}

}  // namespace sbx::http
