#include "sbx/api/native/handlers.hpp"
#include "sbx/http/relay.hpp"
#include "sbx/sandbox/ports.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

std::uint16_t named_port(const call& current) {
    const std::uint16_t port = text::parse_integer<std::uint16_t>(current.captured[0]).value_or(0);
    if (port == 0)
        sys::fail(sys::cause::not_found, fmt::format("no such port: {}; a port is from 1 to 65535",
                                                     text::quoted(current.captured[0])));
    return port;
}

}  // namespace

task<> proxy_to_port(call& current) {
    const std::uint16_t port = named_port(current);
    const std::string_view rest = current.captured[1];
    http::relay relay{current.request,
                      {.key = fmt::format("{}:{}", current.member ? current.member->id : "", port),
                       .target = fmt::format("{}{}", rest.empty() ? "/" : rest, current.request.raw_query()),
                       .connect = [&current, port] { return sandbox::connect_to_port(*current.box, port); },
                       .edit_request =
                           [](http::head& sent) {
                               sent.remove("X-Sandbox-Token");
                               sent.remove("Authorization");
                           }}};
    co_await relay.run();
}

task<> get_port(call& current) {
    const std::uint16_t port = named_port(current);
    const double wait = current.query.seconds("wait", max_wait_seconds).value_or(0);
    const bool ready =
        co_await sandbox::until_port_answers(*current.box, port, io::after(from_seconds(wait)));
    co_await current.request.respond(text::json_of("ready", ready));
}

task<> get_link(call& current) {
    constexpr std::uint64_t max_seconds = 7ULL * 24 * 3600;
    const std::uint16_t port = named_port(current);
    const std::uint64_t seconds = current.query.count("ttl").value_or(3600);
    if (seconds == 0 || seconds > max_seconds)
        sys::fail_invalid(fmt::format("parameter 'ttl' must be from 1 to {} seconds", max_seconds));
    if (!current.member && port == current.host.port)
        sys::fail_invalid(fmt::format("port {} is the server's own, which no link opens", port));
    const link_signer& links = *current.host.links;
    const auto now = std::chrono::ceil<std::chrono::seconds>(std::chrono::system_clock::now());
    const std::string url = links.url_for({port, current.member ? current.member->id : links.own_id()},
                                          now + std::chrono::seconds{seconds});
    co_await current.request.respond(text::json_of("url", url));
}

}  // namespace sbx::api
