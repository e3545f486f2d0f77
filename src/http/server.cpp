#include "sbx/http/server.hpp"

#include "sbx/sys/log.hpp"

#include <boost/asio/as_tuple.hpp>
#include <boost/scope/scope_exit.hpp>

#include <algorithm>

namespace sbx::http {
namespace {

// Longer than common front proxies wait, so that it is never we who close under their feet.
constexpr auto authenticated_idle_timeout = 11min;
constexpr std::size_t max_being_turned_away = 128;  // Beyond this: close without waiting for them to read.

std::size_t open_connections = 0;

void require_one_host(const head& request) {
    const auto hosts = std::ranges::count_if(
        request.fields, [](const field& one) { return text::equal_ignoring_case(one.name, "Host"); });
    if (hosts > 1 || (hosts == 0 && !request.is_http_1_0))
        sys::fail_invalid("malformed HTTP: a request needs exactly one Host");
}

}  // namespace

error_kind usual_error_for(sys::cause kind) noexcept {
    using enum sys::cause;
    switch (kind) {
        case invalid: return {400, "invalid"};
        case sandbox_deleted: return {400, "sandbox_deleted"};
        case cannot_start: return {400, "cannot_start"};
        case unauthorized: return {403, "unauthorized"};
        case not_found: return {404, "not_found"};
        case wrong_method: return {405, "wrong_method"};
        case timed_out: return {408, "timed_out"};
        case conflict: return {409, "conflict"};
        case too_large: return {413, "too_large"};
        case head_too_large: return {431, "head_too_large"};
        case cancelled:
        case internal: return {500, "internal"};
        case unreachable: return {502, "unreachable"};
        case exhausted: return {503, "exhausted"};
        case no_space: return {507, "no_space"};
    }
    std::unreachable();
}

server::server(io::acceptor listener, std::function<std::size_t()> max_connections,
               std::shared_ptr<io::budget> memory)
    : listener_{std::move(listener)}, max_connections_{std::move(max_connections)},
      memory_{std::move(memory)} {
    peer::prepare();
}

std::size_t server::all_connections() noexcept {
    return open_connections;
}

void server::drop_clients() {
    for (const auto& [number, link] : clients_) {
        link->closing = true;
        link->client.abort();
        if (link->backend) link->backend->abort();
        link->cancel({sys::cause::cancelled, "the connection was dropped"});
    }
}

void server::stop_accepting() {
    listener_.close();
}

task<> server::drain() {
    while (traffic_.requests_in_progress > 0 || unsent_bytes() > 0) co_await io::sleep_for(5ms);
}

std::size_t server::unsent_bytes() const noexcept {
    std::size_t bytes = 0;
    for (const auto& [number, link] : clients_) bytes += link->client.unsent_bytes();
    return bytes;
}

task<> server::run(service& api) {
    api_ = &api;
    while (listener_.is_open()) {
        try {
            auto [error, socket] = co_await listener_.async_accept(io::asio::as_tuple(io::asio::deferred));
            if (!error) {
                const auto link = std::make_shared<connection>(std::move(socket));
                io::spawn("connection", serve(*link), {link, &link->signal});
                continue;
            }
        } catch (const std::exception& error) {
            log::debug("accept: {}", error.what());
        }
        // Out of descriptors or memory. Clients wait in the backlog meanwhile.
        if (listener_.is_open()) co_await io::sleep_for(20ms);
    }
    co_await io::yield();  // The last to be accepted may not be listed yet.
    while (!clients_.empty()) co_await io::sleep_for(20ms);
}

// A newcomer is a stranger too, so there always is one.
void server::turn_away_oldest_stranger() {
    auto oldest = clients_.lower_bound(first_stranger_);
    while (!oldest->second->client.is_stranger()) ++oldest;
    first_stranger_ = oldest->first + 1;
    connection& link = *oldest->second;
    link.turned_away = link.closing = true;
    --traffic_.connections;
    link.cancel(
        {sys::cause::exhausted, fmt::format("too many connections: the limit is {}", max_connections_())});
}

task<> server::serve(connection& link) {
    const std::uint64_t number = accepted_++;
    clients_[number] = &link;
    ++traffic_.connections;
    ++open_connections;
    const boost::scope::scope_exit unlist{[&] {
        clients_.erase(number);
        --open_connections;
        if (!link.turned_away) --traffic_.connections;
    }};
    if (traffic_.connections > max_connections_()) turn_away_oldest_stranger();
    std::optional<sys::failure> error;
    try {
        co_await serve_requests(link);
    } catch (...) {
        error = sys::current_failure();
    }
    if (error) {
        link.closing = true;
        exchange unread{link, memory_};
        co_await refuse(link, unread, *std::move(error));
    }
    link.backend.reset();
    co_await io::forget_cancellation();
    if (link.turned_away && clients_.size() - traffic_.connections > max_being_turned_away) co_return;
    if (link.closing) co_await link.client.close_gently(link.turned_away ? 1s : 10s);
    while (!listener_.is_open() && link.client.unsent_bytes() > 0) co_await io::sleep_for(5ms);
}

task<> server::serve_requests(connection& link) {
    const io::deadline first_by = io::after(head_timeout);
    bool has_request = co_await link.client.read_head(message::request, first_by, first_by);
    while (has_request) {
        require_one_host(link.client.last_head());
        co_await answer(link);
        if (link.closing) co_return;
        // The answer may have promised to keep the connection.
        if (std::exchange(link.cancelled_by, std::nullopt)) co_await io::forget_cancellation();
        has_request = co_await link.client.read_head(
            message::request,
            io::after(link.client.is_stranger() ? head_timeout : authenticated_idle_timeout));
    }
}

task<> server::answer(connection& link) {
    ++traffic_.requests_in_progress;
    const boost::scope::scope_exit done{[this] { --traffic_.requests_in_progress; }};
    exchange request{link, memory_};
    std::optional<sys::failure> error;
    try {
        if (!listener_.is_open()) sys::fail(sys::cause::exhausted, "the server is shutting down");
        co_await api_->handle(request);
    } catch (...) {
        error = sys::current_failure();
    }
    if (error && error->kind() == sys::cause::internal)
        log::write(log::level::error,
                   fmt::format("{} {}: {}", request.method(), text::quoted(request.path()), error->what()));
    link.closing = link.closing || !listener_.is_open();
    if (error && request.can_still_refuse()) co_return co_await refuse(link, request, *std::move(error));
    traffic_.by_status.count(std::to_string(request.status()));
}

task<> server::refuse(connection& link, exchange& request, sys::failure error) {
    if (error.kind() == sys::cause::cancelled) error = link.cancelled_by.value_or(error);
    if (error.kind() == sys::cause::cancelled) co_return;
    if (request.has_started_command() && usual_error_for(error.kind()).status >= 500)
        error = {sys::cause::conflict, fmt::format("the command was started, but {}", error.what())};
    const refusal told = api_->describe(error);
    traffic_.by_status.count(std::to_string(told.status));
    try {
        co_await request.respond(told.body, json_type, told.status);
    } catch (const sys::failure& gone) {
        log::debug("{}", gone.what());
    }
}

}  // namespace sbx::http
