#pragma once

#include "sbx/http/peer.hpp"

#include <memory>
#include <optional>
#include <string>

namespace sbx::http {

// A client, and the backend connection that its last proxied request left open.
class connection : public std::enable_shared_from_this<connection> {
public:
    explicit connection(io::socket socket) : client{std::move(socket), peer::role::stranger} {}

    // The one way to stop a request. Its waits throw from now on, and the client is told `why`.
    void cancel(const sys::failure& why);

    // From this time on, the request is cancelled if the client has closed its side.
    void watch_from(io::deadline when);

    peer client;
    io::asio::cancellation_signal signal;
    std::optional<sys::failure> cancelled_by;
    std::string backend_key;
    std::unique_ptr<peer> backend;
    io::deadline backend_idle_since;
    bool closing = false;      // After the present answer.
    bool turned_away = false;  // It does not count against the limit on connections.

private:
    io::deadline watched_from_ = io::never;
    io::timer timer_{io::context()};
    bool timer_is_set_ = false;
};

}  // namespace sbx::http
