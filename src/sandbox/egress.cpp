#include "sbx/sandbox/egress.hpp"

#include "sbx/io/workers.hpp"
#include "sbx/sandbox/ports.hpp"
#include "sbx/sys/socket.hpp"

#include <algorithm>

namespace sbx::sandbox {
namespace {

constexpr std::size_t max_denied = 20;  // Beyond this: the oldest is forgotten.
constexpr auto patience_for_lookups = 10s;

// For one sandbox. Beyond this: wait, and then `exhausted`. Each takes a thread, which counts against the
// host's limit on processes.
std::size_t max_pending_lookups(const egress_host& host) {
    return host.pending_lookups < 256 ? 32 : 2;
}

std::vector<io::address> judged_own_addresses() {
    std::vector<io::address> own = io::own_addresses();
    std::ranges::transform(own, own.begin(), judged_as);
    return own;
}

// One address that drops packets must not hide the next, nor a slow one be given up for one that fails at
// once.
task<std::optional<io::socket>> connect_to_any(std::vector<io::address> untried, std::uint16_t port) {
    for (const auto timeout : {3s, 30s}) {
        for (const io::address& one : std::exchange(untried, {})) {
            const io::endpoint to{one, port};
            sys::unique_fd made = sys::try_stream_socket(to.protocol().family());
            if (!made && errno == EAFNOSUPPORT) continue;
            sys::check(made.raw(), "make a socket");
            sys::keep_alive(made);
            const io::deadline give_up = io::after(timeout);
            if (auto socket = co_await io::connect(std::move(made), to, timeout)) co_return socket;
            if (io::clock::now() >= give_up) untried.push_back(one);
        }
    }
    co_return std::nullopt;
}

}  // namespace

std::string proxy_url(std::uint16_t port) {
    return fmt::format("http://127.0.0.1:{}", port);
}

environment proxy_variables(const confine::policy& policy) {
    if (policy.proxy_port == 0) return {};
    const std::string url = proxy_url(policy.proxy_port);
    std::string direct = policy.has_own_loopback() ? "localhost,127.0.0.1,::1,0.0.0.0" : "";
    if (policy.has_image()) direct += "," + policy.image.host_name;
    return {{"HTTP_PROXY", url},  {"HTTPS_PROXY", url}, {"http_proxy", url},        {"https_proxy", url},
            {"NO_PROXY", direct}, {"no_proxy", direct}, {"NODE_USE_ENV_PROXY", "1"}};
}

std::shared_ptr<egress> egress::open(egress_host& host, const network_choice& wanted,
                                     confine::policy& policy) {
    policy.network = wanted.access;
    if (wanted.access != confine::network_access::allowlist) return nullptr;
    auto made = std::make_shared<egress>(host, wanted.allowed);
    if (policy.has_own_loopback()) {
        policy.proxy_port = confine::own_loopback_proxy_port;
        return made;
    }
    // Commands may connect to this port at any of the host's addresses, so nothing else may have it.
    io::listener port = io::listen_on("127.0.0.1", 0, io::other_addresses::reserved);
    policy.proxy_port = port.socket.local_endpoint().port();
    made->reservation_ = std::move(port.reservation);
    made->proxy_ = host.make_proxy(std::move(port.socket), made);
    host.proxy_ports.insert(policy.proxy_port);
    return made;
}

void egress::attach(const std::shared_ptr<process::keeper_slot>& keeper) {
    attached_ = keeper;
    keeper->on_proxy_listener = [self = shared_from_this()](sys::unique_fd listener) {
        self->serve(std::move(listener));
    };
}

void egress::serve(sys::unique_fd listener) {
    proxy_.reset();
    if (listener && !closed_)
        proxy_ = host_.make_proxy(io::adopt_listener(std::move(listener)), shared_from_this());
}

void egress::replace_rules(allowlist rules) {
    rules_ = std::move(rules);
    if (proxy_) proxy_->drop_connections();
}

void egress::close() {
    closed_ = true;
    rules_ = {};
    proxy_.reset();
    if (reservation_) host_.proxy_ports.erase(reservation_->local_endpoint().port());
    reservation_.reset();
}

// On its own, because nothing can interrupt it, and others may come to wait for the same name.
task<> egress::run_lookup(std::shared_ptr<egress> self, egress_target wanted, std::shared_ptr<lookup> into) {
    try {
        co_await io::offload(
            [&] {
                into->addresses = io::resolve(wanted.host);
                into->of_host = judged_own_addresses();
            },
            io::lane::lookups);
    } catch (...) {
        into->failure = std::current_exception();
    }
    into->is_done = true;
    self->pending_.erase(wanted.host);
    --self->host_.pending_lookups;
    self->looked_up_.notify();
}

task<std::shared_ptr<const egress::lookup>> egress::look_up(const egress_target& wanted) {
    if (wanted.number) {
        co_return std::make_shared<lookup>(
            lookup{.addresses = {*wanted.number}, .of_host = co_await io::offload(judged_own_addresses)});
    }
    const auto has_room = [&] {
        return pending_.size() < max_pending_lookups(host_) || pending_.contains(wanted.host);
    };
    if (!co_await looked_up_.wait_for(has_room, io::after(patience_for_lookups)))
        sys::fail(sys::cause::exhausted, fmt::format("too many names are being looked up: the limit is {}",
                                                     max_pending_lookups(host_)));
    const auto [entry, is_new] = pending_.try_emplace(wanted.host, std::make_shared<lookup>());
    const std::shared_ptr<lookup> found = entry->second;
    if (is_new) {
        ++host_.pending_lookups;
        io::spawn("lookup", run_lookup(shared_from_this(), wanted, found));
    }
    co_await looked_up_.wait_for([&] { return found->is_done; });
    if (found->failure) std::rethrow_exception(found->failure);
    co_return found;
}

bool egress::may_reach(const egress_target& wanted, const io::address& found, const lookup& known) const {
    const io::address judged = judged_as(found);
    const bool is_hosts =
        judged.is_loopback() || judged.is_unspecified() || std::ranges::contains(known.of_host, judged);
    if (is_hosts && (wanted.port == host_.server_port || host_.proxy_ports.contains(wanted.port)))
        return false;
    return rules_.allows(wanted, found, is_hosts ? whose::the_hosts : whose::anothers);
}

void egress::deny(const egress_target& wanted, std::string_view why) {
    denied_.push_back(wanted.shown());
    if (denied_.size() > max_denied) denied_.pop_front();
    sys::fail(sys::cause::unauthorized, fmt::format("the sandbox may not reach {}: {}", wanted.shown(), why));
}

// Some programs, such as BusyBox's wget, ignore NO_PROXY. A rule for the host's loopback comes first.
bool egress::means_own_loopback(const egress_target& wanted) const {
    const auto address = io::parse_address(wanted.host);  // It knows `localhost`.
    return address && address->is_loopback() && wanted.port != confine::own_loopback_proxy_port &&
           !rules_.allows(wanted, *address, whose::the_hosts);
}

task<io::socket> egress::connect(egress_target wanted) {
    if (const auto keeper = means_own_loopback(wanted) ? attached_.lock() : nullptr) {
        if (auto socket = co_await connect_loopback(keeper, wanted.port)) co_return *std::move(socket);
    }
    if (!rules_.may_allow(wanted)) deny(wanted, "no rule of its network allows that");
    const std::shared_ptr<const lookup> known = co_await look_up(wanted);
    if (known->addresses.empty())
        sys::fail(sys::cause::unreachable,
                  fmt::format("cannot reach {}: the name does not resolve", wanted.shown()));
    std::vector<io::address> checked = known->addresses;
    std::erase_if(checked, [&](const io::address& found) { return !may_reach(wanted, found, *known); });
    if (checked.empty()) deny(wanted, "it is at an address that no rule of its network allows");
    if (auto socket = co_await connect_to_any(std::move(checked), wanted.port)) co_return *std::move(socket);
    sys::fail(sys::cause::unreachable, fmt::format("cannot reach {}: nothing answers there", wanted.shown()));
}

}  // namespace sbx::sandbox
