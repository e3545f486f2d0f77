#pragma once

#include "sbx/process/keeper_slot.hpp"
#include "sbx/sandbox/network_choice.hpp"
#include "sbx/sandbox/request.hpp"

#include <list>
#include <set>

namespace sbx::sandbox {

class egress;

// Speaks the proxy's protocol on one listener, until it is destroyed.
class proxy {
public:
    virtual ~proxy() = default;
    virtual void drop_connections() = 0;
};

// What the ways out of all sandboxes share.
struct egress_host {
    std::uint16_t server_port = 0;
    std::function<std::unique_ptr<proxy>(io::acceptor, std::shared_ptr<egress>)> make_proxy;
    std::set<std::uint16_t> proxy_ports;  // On the host's loopback.
    std::size_t pending_lookups = 0;
};

std::string proxy_url(std::uint16_t port);

// For a sandbox with an allowlist, and empty for any other.
environment proxy_variables(const confine::policy& policy);

// One sandbox's way out: it decides what may be reached, and connects.
class egress : public std::enable_shared_from_this<egress> {
public:
    egress(egress_host& host, allowlist rules) : host_{host}, rules_{std::move(rules)} {}

    // Sets the policy's network. Returns null unless that is an allowlist.
    static std::shared_ptr<egress> open(egress_host& host, const network_choice& wanted,
                                        confine::policy& policy);

    // For a sandbox with a network namespace, in which each of its keepers makes the listener.
    void attach(const std::shared_ptr<process::keeper_slot>& keeper);

    // Throws `unauthorized` if no rule allows it.
    task<io::socket> connect(egress_target wanted);

    // Also closes its connections.
    void replace_rules(allowlist rules);

    void close();

    // The latest come last.
    std::vector<std::string> denied() const { return {denied_.begin(), denied_.end()}; }

private:
    struct lookup {
        bool is_done = false;
        std::vector<io::address> addresses;
        std::vector<io::address> of_host;
        std::exception_ptr failure;
    };

    void serve(sys::unique_fd listener);
    bool means_own_loopback(const egress_target& wanted) const;
    task<std::shared_ptr<const lookup>> look_up(const egress_target& wanted);
    static task<> run_lookup(std::shared_ptr<egress> self, egress_target wanted,
                             std::shared_ptr<lookup> into);
    bool may_reach(const egress_target& wanted, const io::address& found, const lookup& known) const;
    [[noreturn]] void deny(const egress_target& wanted, std::string_view why);

    egress_host& host_;
    allowlist rules_;
    std::weak_ptr<process::keeper_slot> attached_;
    std::unique_ptr<proxy> proxy_;
    std::optional<io::acceptor> reservation_;
    std::map<std::string, std::shared_ptr<lookup>> pending_;
    io::event looked_up_;
    std::list<std::string> denied_;
    bool closed_ = false;
};

}  // namespace sbx::sandbox
