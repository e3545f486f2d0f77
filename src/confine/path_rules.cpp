#include "sbx/confine/path_rules.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::confine {
namespace {

constexpr const char* program_directories[] = {"/usr",   "/bin",    "/sbin", "/lib", "/lib32",
                                               "/lib64", "/libx32", "/etc",  "/opt", "/run"};
constexpr const char* devices[] = {"/dev/null",    "/dev/zero", "/dev/full", "/dev/random",
                                   "/dev/urandom", "/dev/tty",  "/dev/ptmx"};

// Certificates and name-service settings, which are often links that lead out of /etc.
constexpr const char* linked_settings[] = {"/var/lib/ca-certificates",
                                           "/etc/resolv.conf",
                                           "/etc/hosts",
                                           "/etc/localtime",
                                           "/etc/ssl/certs",
                                           "/etc/ssl/cert.pem",
                                           "/etc/ssl/ca-bundle.pem",
                                           "/etc/ssl/certs/ca-certificates.crt",
                                           "/etc/ssl/certs/ca-bundle.crt",
                                           "/etc/pki/tls/certs/ca-bundle.crt"};

// Covers a whole tree but for its hidden parts. Landlock cannot subtract, so a directory that contains one is
// covered entry by entry. A path that does not exist is left out.
void allow_tree(landlock::ruleset& rules, const host_policy& host, const path_rule& wanted) {
    const auto holds_it = [&](const std::string& secret) { return sys::is_within(wanted.path, secret); };
    const auto lies_in_it = [&](const std::string& secret) { return sys::is_within(secret, wanted.path); };
    if (std::ranges::any_of(host.hidden, holds_it)) return;
    const sys::unique_fd file = sys::try_open(sys::working_directory, wanted.path, O_PATH | O_NOFOLLOW);
    if (!file && (errno == ENOENT || errno == EACCES)) return;
    sys::check(file.raw(), "open", wanted.path);
    // Landlock judges a link by its target, so a rule on one opens nothing.
    if (std::ranges::none_of(host.hidden, lies_in_it)) return rules.add(file, wanted.allowed);
    if (!S_ISDIR(sys::status_of(file).st_mode)) return;
    for (const std::string& name : sys::names_in(wanted.path))
        allow_tree(rules, host, {sys::join_path(wanted.path, name), wanted.allowed});
}

landlock::rights tcp_to_refuse(const policy& wanted) {
    const landlock::rights inbound = wanted.may_listen ? 0 : landlock::bind_tcp;
    switch (wanted.plan()) {
        case network_plan::shared: return inbound;
        case network_plan::own_loopback: return 0;
        case network_plan::cut:
        case network_plan::pinned: return inbound | landlock::connect_tcp;
    }
    std::unreachable();
}

std::optional<landlock::ruleset> rules_without_ports(const host_policy& host, const policy& wanted,
                                                     const std::vector<path_rule>& system) {
    const landlock::rights network = tcp_to_refuse(wanted);
    if (host.kind == separation::none) {
        const landlock::rights outbound = network & landlock::connect_tcp;
        if (outbound == 0 || host.landlock_abi < landlock::abi_with_tcp) return std::nullopt;
        return landlock::ruleset{{.network = outbound}, host.landlock_abi};
    }
    if (host.landlock_abi == 0) return std::nullopt;
    if (wanted.has_image()) {  // Its namespaces leave Landlock only a network that is shared.
        if (wanted.has_own_loopback()) return std::nullopt;
        return landlock::ruleset{{.network = network, .scopes = landlock::scope_abstract_sockets},
                                 host.landlock_abi};
    }

    landlock::ruleset rules{
        {landlock::everything, network, landlock::scope_abstract_sockets | landlock::scope_signals},
        host.landlock_abi};
    for (const path_rule& one : system) allow_tree(rules, host, one);
    if (wanted.reads_host) {
        rules.add(sys::open(sys::working_directory, "/", O_PATH), landlock::read_dir);
        for (const std::string& name : sys::names_in("/")) {
            const std::string path = "/" + name;
            if (path != "/dev" && !std::ranges::contains(program_directories, path))
                allow_tree(rules, host, {path, landlock::read_and_run});
        }
    }
    for (const std::string& path : wanted.readable) allow_tree(rules, host, {path, landlock::read_and_run});
    for (const std::string& path : wanted.writable)
        rules.add(sys::open_without_links(path), landlock::everything);
    return rules;
}

}  // namespace

std::vector<std::string> secret_places() {
    std::vector<std::string> places;
    for (const std::string path : {"/run/secrets", "/var/run/secrets", "/run/credentials"}) {
        // One that does not exist yet is hidden too: it may be mounted later.
        places.push_back(sys::canonical_path(path).value_or(path));
    }
    return places;
}

std::vector<path_rule> system_rules(const host_policy& host) {
    std::vector<path_rule> rules;
    if (host.kind == separation::none || host.landlock_abi == 0) return rules;
    const auto add = [&](const std::string& name, landlock::rights allowed) {
        const std::string path = sys::canonical_path(name).value_or(name);  // It may be made later.
        const auto covers_it = [&](const path_rule& earlier) { return sys::is_within(path, earlier.path); };
        if (std::ranges::none_of(rules, covers_it)) rules.push_back({path, allowed});
    };
    for (const char* path : program_directories) add(path, landlock::read_and_run);
    for (const char* path : devices) add(path, landlock::use_device);
    if (host.kind == separation::own_uid)
        add("/dev/pts", landlock::use_device);  // Modes keep uids apart there.
    for (const char* path : {"/proc", "/sys"}) add(path, landlock::read);
    for (const char* path : linked_settings) add(path, landlock::read);
    for (const std::string& path : host.installations) add(path, landlock::read_and_run);
    // A rule on a file stays with its inode, and resolvers rename a new file over this one.
    const std::string resolver = sys::parent_of(sys::canonical_path("/etc/resolv.conf").value_or("/"));
    const auto lies_in_it = [&](const std::string& secret) { return sys::is_within(secret, resolver); };
    if (sys::parent_of(resolver) != "/" && std::ranges::none_of(host.hidden, lies_in_it))
        add(resolver, landlock::read);
    return rules;
}

std::optional<landlock::ruleset> rules_for(const host_policy& host, const policy& wanted,
                                           const std::vector<path_rule>& system) {
    const bool is_pinned = wanted.plan() == network_plan::pinned;
    if (is_pinned && host.landlock_abi < landlock::abi_with_tcp)
        sys::fail_invalid(fmt::format("it needs Landlock ABI {} (Linux 6.7), and this host has {}",
                                      landlock::abi_with_tcp, host.landlock_abi));
    std::optional<landlock::ruleset> rules = rules_without_ports(host, wanted, system);
    if (is_pinned) rules.value().add_port(wanted.proxy_port, landlock::connect_tcp);
    return rules;
}

}  // namespace sbx::confine
