#include "sbx/api/egress/proxy.hpp"

#include "sbx/http/relay.hpp"
#include "sbx/http/server.hpp"
#include "sbx/text/json_writer.hpp"

#include <sys/resource.h>

namespace sbx::api {
namespace {

constexpr std::string_view plain_scheme = "http://";

// For one sandbox. Beyond this: 503. Each takes two descriptors, and the API must not run out of those.
std::size_t max_proxy_connections() {
    static const rlim_t descriptors = [] {
        rlimit limit{};
        ::getrlimit(RLIMIT_NOFILE, &limit);
        return limit.rlim_cur;
    }();
    return 2 * http::server::all_connections() < descriptors / 2 ? 256 : 16;
}

class proxy_service final : public http::service {
public:
    proxy_service(io::acceptor listener, std::shared_ptr<sandbox::egress> way_out)
        : server{std::move(listener), max_proxy_connections, nullptr}, way_out_{std::move(way_out)} {}

    task<> handle(http::exchange& request) override {
        const bool is_tunnel = request.method() == "CONNECT";
        const std::string_view origin = request.target_origin();
        if (!is_tunnel && !text::equal_ignoring_case(origin.substr(0, plain_scheme.size()), plain_scheme))
            sys::fail_invalid(
                "this is an HTTP proxy: it takes a whole http:// URL, and CONNECT for anything else");
        const std::string authority{is_tunnel ? request.request().target
                                              : origin.substr(plain_scheme.size())};
        const auto wanted = sandbox::egress_target::parse(authority, is_tunnel ? 0 : 80);
        request.note_authenticated();
        http::relay relay{request,
                          {.key = wanted.shown(),
                           .target = fmt::format("{}{}", request.path().empty() ? "/" : request.path(),
                                                 request.raw_query()),
                           .connect = [&] { return way_out_->connect(wanted); },
                           // Another Host could name another site at the same address.
                           .edit_request = [&](http::head& sent) { sent.set("Host", authority); }}};
        co_await (is_tunnel ? relay.run_tunnel() : relay.run());
    }

    http::refusal describe(const sys::failure& error) const override {
        const auto [status, code] = http::usual_error_for(error.kind());
        return {status,
                text::json_of("code", error.kind() == sys::cause::unauthorized ? "network_denied" : code,
                              "error", std::string_view{error.what()})};
    }

    http::server server;

private:
    std::shared_ptr<sandbox::egress> way_out_;
};

// The service lives on until its last request has unwound.
class running_proxy final : public sandbox::proxy {
public:
    explicit running_proxy(std::shared_ptr<proxy_service> service) : service_{std::move(service)} {
        io::spawn("proxy", run(service_));
    }
    running_proxy(const running_proxy&) = delete;
    running_proxy& operator=(const running_proxy&) = delete;
    ~running_proxy() override {
        service_->server.stop_accepting();
        service_->server.drop_clients();
    }

    void drop_connections() override { service_->server.drop_clients(); }

private:
    static task<> run(std::shared_ptr<proxy_service> service) { co_await service->server.run(*service); }

    std::shared_ptr<proxy_service> service_;
};

}  // namespace

std::unique_ptr<sandbox::proxy> make_proxy(io::acceptor listener, std::shared_ptr<sandbox::egress> way_out) {
    return std::make_unique<running_proxy>(
        std::make_shared<proxy_service>(std::move(listener), std::move(way_out)));
}

}  // namespace sbx::api
