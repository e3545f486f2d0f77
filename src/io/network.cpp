#include "sbx/io/network.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/sys/socket.hpp"
#include "sbx/text/strings.hpp"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/cancel_after.hpp>
#include <boost/asio/ip/v6_only.hpp>

#include <ifaddrs.h>

#include <algorithm>
#include <cstring>

namespace sbx::io {
namespace {

void bind_to(acceptor& socket, const endpoint& address, std::string_view operation) try {
    socket.open(address.protocol());
    socket.set_option(acceptor::reuse_address{true});
    if (address.address().is_v6()) socket.set_option(asio::ip::v6_only{false});
    socket.bind(address);
} catch (const boost::system::system_error& error) {
    sys::fail_with(error.code().value(), operation, to_string(address));
}

template <class Socket>
Socket adopt(sys::unique_fd made, typename Socket::protocol_type protocol) {
    Socket adopted{context()};
    boost::system::error_code error;
    adopted.assign(protocol, made.raw(), error);
    if (error) sys::fail(sys::cause::exhausted, "cannot watch a socket: " + error.message(), error.value());
    made.release();
    return adopted;
}

}  // namespace

std::optional<asio::ip::address> parse_address(std::string_view host) {
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    boost::system::error_code error;
    const auto address =
        asio::ip::make_address(text::equal_ignoring_case(host, "localhost") ? "127.0.0.1" : host, error);
    return error ? std::nullopt : std::optional{address};
}

std::string to_string(const endpoint& address) {
    const std::string host = address.address().to_string();
    return fmt::format("{}:{}", address.address().is_v6() ? "[" + host + "]" : host, address.port());
}

listener listen_on(const std::optional<std::string>& host, std::uint16_t port, other_addresses others) {
    const std::string everywhere = sys::try_stream_socket(AF_INET6) ? "::" : "0.0.0.0";
    listener made;
    if (others == other_addresses::reserved) {
        bind_to(made.reservation, {parse_address(everywhere).value(), port},
                "reserve the port on every address, to listen on");
        port = made.reservation.local_endpoint().port();
    }
    bind_to(made.socket, {parse_address(host.value_or(everywhere)).value(), port}, "listen on");
    made.socket.set_option(asio::ip::tcp::no_delay{true});  // Connections inherit both.
    sys::keep_alive(view_of(made.socket));
    boost::system::error_code error;
    made.socket.listen(1 << 16, error);
    if (error) sys::fail_with(error.value(), "listen on", to_string(made.socket.local_endpoint()));
    // Two sockets can share a port while both allow that and at most one listens. From now on none can join.
    if (made.reservation.is_open()) made.reservation.set_option(acceptor::reuse_address{false});
    return made;
}

acceptor adopt_listener(sys::unique_fd made) {
    return adopt<acceptor>(std::move(made), asio::ip::tcp::v4());
}

socket adopt_socket(sys::unique_fd made, int family) {
    return adopt<socket>(std::move(made), {family, 0});
}

std::vector<address> resolve(const std::string& name) {
    asio::ip::basic_resolver<asio::ip::tcp, executor> resolver{context()};
    boost::system::error_code unknown;
    std::vector<address> found;
    for (const auto& entry : resolver.resolve(name, "", asio::ip::resolver_base::flags{}, unknown)) {
        if (!std::ranges::contains(found, entry.endpoint().address()))
            found.push_back(entry.endpoint().address());
    }
    return found;
}

std::vector<address> own_addresses() {
    ifaddrs* first = nullptr;
    sys::check(::getifaddrs(&first), "list the host's addresses");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, ::freeifaddrs};
    std::vector<address> found;
    for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
        const int family = one->ifa_addr != nullptr ? one->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6) continue;
        endpoint at;
        std::memcpy(at.data(), one->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
        found.push_back(at.address());
    }
    return found;
}

task<std::optional<socket>> connect(sys::unique_fd made, endpoint to, clock::duration timeout) {
    socket connection = adopt_socket(std::move(made), to.protocol().family());
    const socket::endpoint_type address{to};
    auto [error] = co_await connection.async_connect(
        address, asio::cancel_after(timeout, asio::as_tuple(asio::deferred)));
    co_await throw_if_cancelled();
    // With nobody listening, a socket that happens to be given the same port connects to itself.
    if (error || connection.local_endpoint(error) == address) co_return std::nullopt;
    co_return connection;
}

}  // namespace sbx::io
