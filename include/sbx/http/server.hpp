#pragma once

#include "sbx/http/exchange.hpp"
#include "sbx/text/metrics.hpp"

#include <set>
#include <string>

namespace sbx::http {

struct refusal {
    int status;
    std::string body;
};

// The usual status for each cause.
int status_for(sys::cause kind) noexcept;

// One mode's API.
class service {
public:
    service() = default;
    service(const service&) = delete;
    service& operator=(const service&) = delete;
    virtual ~service() = default;

    // Answers, or throws a `sys::failure`.
    virtual task<> handle(exchange& request) = 0;
    virtual refusal describe(const sys::failure& error) const = 0;
};

struct traffic {
    std::size_t connections = 0;
    std::size_t requests_in_progress = 0;
    text::tally by_status{"200"};
};

class server {
public:
    server(sys::unique_fd listener, std::size_t most_connections);

    void start(service& api);
    void stop_accepting();

    // Returns once no request is in progress, and clients have been sent every byte of their answers.
    task<> drain();

    // Written, but still in the kernel's buffers, which go with the container.
    std::size_t unsent_bytes() const noexcept;

    const traffic& counts() const noexcept { return traffic_; }

private:
    task<> accept_forever();
    task<> serve(io::watched_fd socket);
    task<> serve_requests(connection& link);
    task<> answer(connection& link);
    task<> refuse(exchange& request, sys::failure error);

    io::watched_fd listener_;
    std::size_t most_connections_;
    std::size_t being_turned_away_ = 0;
    std::size_t accepted_ = 0;
    service* api_ = nullptr;
    traffic traffic_;
    std::set<const peer*> clients_;
};

}  // namespace sbx::http
