#include "sbx/sandbox/ports.hpp"

#include "sbx/files/operations.hpp"
#include "sbx/io/network.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/socket.hpp"
#include "sbx/text/strings.hpp"

#include <boost/asio/local/stream_protocol.hpp>

#include <algorithm>

namespace sbx::sandbox {
namespace {

constexpr auto connect_timeout = 10s;

files::path socket_path(const files::root& under, std::uint16_t port) {
    return {under, fmt::format("{}/{}.sock",
                               under.is_image ? confine::image_proxy_directory : proxy_directory, port)};
}

struct unix_attempt {
    sys::unique_fd socket;
    bool backlog_is_full = false;
};

unix_attempt try_unix_socket(const files::path& where, const confine::policy& policy) try {
    const sys::acting_as user{where.under().user};
    // Through the descriptor, so that it is the very inode that was checked.
    const sys::unique_fd node = files::open(where, O_PATH).file;
    const io::asio::local::stream_protocol::endpoint address{sys::proc_path(node)};
    sys::unique_fd socket = sys::own(sys::try_stream_socket(AF_UNIX), "make a socket");
    if (::connect(socket.raw(), address.data(), static_cast<socklen_t>(address.size())) < 0)
        return {.backlog_is_full = errno == EAGAIN};
    if (!policy.owns(sys::peer_uid(socket).value_or(0))) return {};
    return {std::move(socket)};
} catch (const sys::failure& error) {
    if (error.kind() == sys::cause::exhausted) throw;
    return {};
}

task<std::optional<io::socket>> connect_unix(sandbox& box, std::uint16_t port) {
    const files::root under = box.root().is_image ? co_await box.view() : box.root();
    const files::path where = socket_path(under, port);
    for (const io::deadline give_up = io::after(connect_timeout); io::clock::now() < give_up;
         co_await io::sleep_for(5ms)) {
        unix_attempt attempt;
        co_await box.work([&] { attempt = try_unix_socket(where, box.keeper().policy()); });
        if (attempt.socket) co_return io::adopt_socket(std::move(attempt.socket), AF_UNIX);
        if (!attempt.backlog_is_full) break;
    }
    co_return std::nullopt;
}

bool is_only_listener(const confine::policy& policy, std::uint16_t port) {
    const std::vector<uid_t> owners = sys::listener_uids(port);
    return !owners.empty() && std::ranges::all_of(owners, [&](uid_t owner) { return policy.owns(owner); });
}

std::string describe_port(const sandbox& box, std::uint16_t port) {
    const confine::policy& policy = box.keeper().policy();
    if (policy.uid == 0) return fmt::format("nothing listens on loopback port {}", port);
    const std::string tcp =
        policy.may_listen || policy.has_own_loopback() ? fmt::format("TCP port {} or ", port) : "";
    return fmt::format("nothing of this sandbox listens on {}the unix socket {}", tcp,
                       socket_path(box.root(), port).shown());
}

task<std::optional<io::socket>> try_port(sandbox& box, std::uint16_t port) {
    const confine::policy& policy = box.keeper().policy();
    if (policy.uid == 0) co_return co_await connect_loopback(box.keeper().shared_from_this(), port);
    if (auto socket = co_await connect_unix(box, port)) co_return socket;
    if (policy.has_own_loopback()) co_return co_await connect_loopback(box.keeper().shared_from_this(), port);
    if (!policy.may_listen || !is_only_listener(policy, port)) co_return std::nullopt;
    auto socket = co_await connect_loopback(box.keeper().shared_from_this(), port);
    // Again, in case a sibling took the port in between.
    if (socket && !is_only_listener(policy, port)) socket.reset();
    co_return socket;
}

}  // namespace

task<std::optional<io::socket>> connect_loopback(std::shared_ptr<process::keeper_slot> keeper,
                                                 std::uint16_t port) {
    for (const int family : {AF_INET, AF_INET6}) {
        sys::unique_fd made;
        if (keeper->policy().has_own_loopback()) {
            made = co_await keeper->open_socket(family);
        } else if (made = sys::try_stream_socket(family); !made && errno != EAFNOSUPPORT) {
            sys::fail_with(errno, "make a socket");
        }
        if (!made) continue;
        const io::endpoint address{io::parse_address(family == AF_INET ? "127.0.0.1" : "::1").value(), port};
        if (auto socket = co_await io::connect(std::move(made), address, connect_timeout)) co_return socket;
    }
    co_return std::nullopt;
}

task<io::socket> connect_to_port(sandbox& box, std::uint16_t port) {
    std::optional<io::socket> socket = co_await try_port(box, port);
    box.require_open();
    if (!socket)
        sys::fail(sys::cause::unreachable,
                  fmt::format("cannot reach port {}: {}", port, describe_port(box, port)));
    co_return *std::move(socket);
}

task<bool> until_port_answers(sandbox& box, std::uint16_t port, io::deadline until) {
    while (!co_await try_port(box, port)) {
        if (io::clock::now() >= until) co_return false;
        co_await io::sleep_for(std::min<io::clock::duration>(10ms, until - io::clock::now()));
    }
    co_return true;
}

}  // namespace sbx::sandbox
