#include "sbx/api/events.hpp"
#include "sbx/api/handlers.hpp"
#include "sbx/http/relay.hpp"
#include "sbx/sandbox/ports.hpp"
#include "sbx/text/json_writer.hpp"

namespace sbx::api {
namespace {

std::uint16_t named_port(const call& current) {
    const std::uint16_t port = text::parse_integer<std::uint16_t>(current.captured[0]).value_or(0);
    if (port == 0)
        sys::fail(sys::cause::not_found, text::cat("no such port: ", text::quoted(current.captured[0]),
                                                   "; a port is from 1 to 65535"));
    return port;
}

task<io::watched_fd> connect_or_fail(sandbox::sandbox& box, std::uint16_t port) {
    io::watched_fd socket = co_await sandbox::connect_to_port(box, port);
    box.require_open();
    if (!socket)
        sys::fail(sys::cause::unreachable,
                  text::cat("cannot reach port ", port, ": ", sandbox::describe_port(box, port)));
    co_return socket;
}

task<bool> probe(sandbox::sandbox& box, std::uint16_t port, io::deadline until) {
    box.require_open();
    if (co_await sandbox::connect_to_port(box, port)) co_return true;
    co_await io::sleep_for(std::min<io::clock::duration>(10ms, until - io::clock::now()));
    co_return false;
}

}  // namespace

task<> proxy_to_port(call& current) {
    const std::uint16_t port = named_port(current);
    const std::string_view rest = current.captured[1];
    http::relay relay{current.request,
                      {.key = text::cat(current.member ? current.member->id : "", ":", port),
                       .target = text::cat(rest.empty() ? "/" : rest, current.request.raw_query()),
                       .connect = [&current, port] { return connect_or_fail(*current.box, port); }}};
    co_await relay.run();
}

task<> get_port(call& current) {
    const std::uint16_t port = named_port(current);
    const double wait = current.query.seconds("wait", longest_wait_seconds).value_or(0);
    const bool ready = co_await wait_for_client(
        current.request, wait, [&](io::deadline until) { return probe(*current.box, port, until); });
    std::string out;
    text::json_object{out}.add("ready", ready).close();
    co_await current.request.respond(out);
}

}  // namespace sbx::api
