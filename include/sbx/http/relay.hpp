#pragma once

#include "sbx/http/exchange.hpp"

#include <functional>
#include <string>

namespace sbx::http {

struct destination {
    std::string key;  // Requests with the same key may share a backend connection.
    std::string target;
    std::function<task<io::watched_fd>()> connect;
};

// Passes one request to a backend and its answer back, both unbuffered, without the credentials. The
// client's next request is the server's again, unless an upgrade to WebSocket has completed.
class relay {
public:
    relay(exchange& client, destination to)
        : exchange_{client}, link_{client.connection_}, to_{std::move(to)} {}
    task<> run();

private:
    std::string request_head() const;
    task<bool> attempt(std::string_view early_body);
    void watch_client();
    task<> send_body();
    task<bool> read_answer_head();
    task<> return_answer();
    task<> return_answer_and_stop_body();
    task<> tunnel(std::string head);
    task<> one_way(peer& from, peer& to);

    exchange& exchange_;
    connection& link_;
    destination to_;
    std::optional<exchange::departure_watch> watch_;
    bool answer_began_ = false;
    bool body_failed_ = false;
};

}  // namespace sbx::http
