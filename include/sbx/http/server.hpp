#pragma once

#include "sbx/http/exchange.hpp"
#include "sbx/io/network.hpp"
#include "sbx/text/metrics.hpp"

#include <map>
#include <string>

namespace sbx::http {

struct refusal {
    int status;
    std::string body;
};

struct error_kind {
    int status;
    std::string_view code;  // For programs to match.
};
error_kind usual_error_for(sys::cause kind) noexcept;

// One mode's API.
class service {
public:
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
    // `max_connections` is asked as each one comes.
    server(io::acceptor listener, std::function<std::size_t()> max_connections,
           std::shared_ptr<io::budget> memory);

    // Returns once it has stopped accepting, and has no client left.
    task<> run(service& api);
    void stop_accepting();

    // Resets every connection.
    void drop_clients();

    // Returns once no request is in progress, and clients have been sent every byte of their answers.
    task<> drain();

    // Written, but still in the kernel's buffers, which go with the container.
    std::size_t unsent_bytes() const noexcept;

    const traffic& counts() const noexcept { return traffic_; }

    // Of all the servers of this process.
    static std::size_t all_connections() noexcept;

private:
    void turn_away_oldest_stranger();
    task<> serve(connection& link);
    task<> serve_requests(connection& link);
    task<> answer(connection& link);
    task<> refuse(connection& link, exchange& request, sys::failure error);

    io::acceptor listener_;
    std::function<std::size_t()> max_connections_;
    std::shared_ptr<io::budget> memory_;
    service* api_ = nullptr;
    traffic traffic_;
    std::map<std::uint64_t, connection*> clients_;  // By their order of arrival.
    std::uint64_t accepted_ = 0;
    std::uint64_t first_stranger_ = 0;  // None comes before this.
};

}  // namespace sbx::http
