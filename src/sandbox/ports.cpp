#include "sbx/sandbox/ports.hpp"

#include "sbx/files/operations.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/sys/socket.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::sandbox {
namespace {

constexpr auto connect_timeout = 10s;

files::path socket_path(const sandbox& box, std::uint16_t port) {
    return {box.root(), text::cat(proxy_directory, "/", port, ".sock")};
}

struct unix_attempt {
    sys::unique_fd socket;
    bool backlog_is_full = false;
};

unix_attempt try_unix_socket(const files::path& where) try {
    const sys::acting_as owner{where.under().owner};
    // Through the descriptor, so that it is the very inode that was checked.
    const sys::unique_fd node = files::open(where, O_PATH).file;
    const auto address = sys::socket_address::unix_path(sys::proc_path(node));
    sys::unique_fd socket = sys::own(sys::try_stream_socket(AF_UNIX), "make a socket");
    if (::connect(socket.raw(), address.data(), address.size()) < 0)
        return {.backlog_is_full = errno == EAGAIN};
    if (sys::peer_uid(socket) != where.under().owner) return {};
    return {std::move(socket)};
} catch (const sys::failure& error) {
    if (error.kind() == sys::cause::exhausted) throw;
    return {};
}

task<io::watched_fd> connect_unix(sandbox& box, std::uint16_t port) {
    const files::path where = socket_path(box, port);
    for (const io::deadline give_up = io::after(connect_timeout); io::clock::now() < give_up;
         co_await io::sleep_for(5ms)) {
        unix_attempt attempt;
        co_await box.work([&] { attempt = try_unix_socket(where); });
        if (attempt.socket) co_return io::watched_fd{std::move(attempt.socket)};
        if (!attempt.backlog_is_full) break;
    }
    co_return io::watched_fd{};
}

task<io::watched_fd> connect_loopback(sandbox& box, std::uint16_t port) {
    for (const int family : {AF_INET, AF_INET6}) {
        sys::unique_fd made;
        if (box.keeper().policy().has_own_loopback()) {
            made = co_await box.keeper().open_socket(family);
        } else if (made = sys::try_stream_socket(family); !made && errno != EAFNOSUPPORT) {
            sys::fail_with(errno, "make a socket");
        }
        if (!made) continue;
        const auto address = sys::socket_address::loopback(family, port);
        if (::connect(made.raw(), address.data(), address.size()) < 0 && errno != EINPROGRESS) continue;
        io::watched_fd socket{std::move(made)};
        if (!co_await socket.writable(io::after(connect_timeout))) continue;
        // With nobody listening, a socket that happens to be given the same port connects to itself.
        const bool connected =
            ::connect(socket.raw(), address.data(), address.size()) == 0 || errno == EISCONN;
        if (connected && sys::socket_address::bound_to(socket).to_string() != address.to_string())
            co_return socket;
    }
    co_return io::watched_fd{};
}

bool is_only_listener(uid_t uid, std::uint16_t port) {
    const std::vector<uid_t> owners = sys::listener_uids(port);
    return !owners.empty() && std::ranges::all_of(owners, [uid](uid_t owner) { return owner == uid; });
}

}  // namespace

task<io::watched_fd> connect_to_port(sandbox& box, std::uint16_t port) {
    const std::optional<uid_t> uid = box.root().owner;
    if (!uid) co_return co_await connect_loopback(box, port);
    if (io::watched_fd socket = co_await connect_unix(box, port)) co_return socket;
    const confine::policy& policy = box.keeper().policy();
    if (policy.has_own_loopback()) co_return co_await connect_loopback(box, port);
    if (!policy.may_listen || !is_only_listener(*uid, port)) co_return io::watched_fd{};
    io::watched_fd socket = co_await connect_loopback(box, port);
    // Again, in case a sibling took the port in between.
    co_return socket&& is_only_listener(*uid, port) ? std::move(socket) : io::watched_fd{};
}

std::string describe_port(const sandbox& box, std::uint16_t port) {
    if (!box.root().owner) return text::cat("nothing listens on loopback port ", port);
    const confine::policy& policy = box.keeper().policy();
    const std::string tcp =
        policy.may_listen || policy.has_own_loopback() ? text::cat("TCP port ", port, " or ") : "";
    return text::cat("nothing of this sandbox listens on ", tcp, "the unix socket ",
                     socket_path(box, port).shown());
}

}  // namespace sbx::sandbox
