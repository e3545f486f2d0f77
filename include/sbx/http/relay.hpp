#pragma once

#include "sbx/http/exchange.hpp"

#include <functional>
#include <string>

namespace sbx::http {

struct destination {
    std::string key;  // Requests with the same key may share a backend connection.
    std::string target;
    std::function<task<io::socket>()> connect;
    std::function<void(head&)> edit_request = [](head&) {};  // Takes the credentials out, for one.
    std::function<void(head&)> edit_answer = [](head&) {};
};

// Passes one request to a backend and its answer back, both unbuffered. The
// client's next request is the server's again, unless an upgrade to WebSocket has completed.
class relay {
public:
    relay(exchange& client, destination to)
        : exchange_{client}, link_{client.connection_}, to_{std::move(to)} {}
    task<> run();

    // For CONNECT: all that follows goes to the backend, and back.
    task<> run_tunnel();

private:
    std::string request_head() const;
    task<bool> attempt(std::string_view early_body);
    task<> send_body();
    task<bool> read_answer_head();
    task<> return_answer();
    task<> upgrade(head answer);
    task<> begin_tunnel(head answer);

    exchange& exchange_;
    connection& link_;
    destination to_;
    head answer_;
    bool answer_began_ = false;
};

}  // namespace sbx::http
