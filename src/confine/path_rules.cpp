#include "sbx/confine/path_rules.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::confine {
namespace {

constexpr const char* program_directories[] = {"/usr",   "/bin",    "/sbin", "/lib", "/lib32",
                                               "/lib64", "/libx32", "/etc",  "/opt", "/run"};
constexpr const char* devices[] = {"/dev/null",    "/dev/zero", "/dev/full", "/dev/random",
                                   "/dev/urandom", "/dev/tty",  "/dev/ptmx"};

// Certificates and name-service settings, which are often links that lead out of /etc.
std::vector<std::string> settings_kept_elsewhere() {
    std::vector<std::string> paths{"/var/lib/ca-certificates",
                                   "/etc/resolv.conf",
                                   "/etc/hosts",
                                   "/etc/localtime",
                                   "/etc/ssl/certs/ca-certificates.crt",
                                   "/etc/ssl/certs/ca-bundle.crt",
                                   "/etc/pki/tls/certs/ca-bundle.crt"};
    for (const char* name : {"certs", "cert.pem", "ca-bundle.pem", "openssl.cnf"})
        paths.push_back(sys::join_path("/etc/ssl", name));
    return paths;
}

timespec change_time(const std::string& path) {
    return sys::status_at(sys::working_directory, path).value_or(sys::file_status{}).st_ctim;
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

void tree_grants::add(const std::string& path, landlock::rights allowed) {
    if (std::ranges::any_of(hidden_, [&](const std::string& secret) { return sys::is_within(path, secret); }))
        return;
    sys::unique_fd file = sys::try_open(sys::working_directory, path, O_PATH | O_NOFOLLOW);
    if (!file && (errno == ENOENT || errno == EACCES)) return;
    sys::check(file.raw(), "open", path);
    if (S_ISLNK(sys::status_of(file).st_mode)) return;  // Landlock judges a link by its target.

    const auto inside = [&](const std::string& secret) { return sys::is_within(secret, path); };
    if (std::ranges::none_of(hidden_, inside)) return remember(path, std::move(file), allowed);
    split_.push_back({path, change_time(path)});
    for (const std::string& name : sys::names_in(path)) add(sys::join_path(path, name), allowed);
}

void tree_grants::remember(const std::string& path, sys::unique_fd file, landlock::rights allowed) {
    grant& added = grants_.emplace_back(path, allowed);
    if (file.raw() < ::sysconf(_SC_OPEN_MAX) / 4) added.opened.emplace(std::move(file), allowed);
}

void tree_grants::copy_to(landlock::ruleset& rules) const {
    for (const grant& one : grants_) {
        if (one.opened) {
            rules.add(*one.opened);
        } else if (sys::unique_fd file =
                       sys::try_open(sys::working_directory, one.path, O_PATH | O_NOFOLLOW)) {
            rules.add({std::move(file), one.allowed});
        }
    }
}

void tree_grants::close_descriptors() {
    // They were opened one after another, and each keeper has some two hundred to close.
    const auto number = [](const grant& one) { return one.opened ? one.opened->file.raw() : -1; };
    for (auto first = grants_.begin(), end = first; first != grants_.end(); first = end) {
        for (++end; end != grants_.end() && first->opened && number(*end) == number(end[-1]) + 1;) ++end;
        if (!first->opened || ::syscall(SYS_close_range, number(*first), number(end[-1]), 0) < 0) continue;
        for (auto closed = first; closed != end; ++closed) closed->opened.value().file.release();
    }
    grants_.clear();
}

bool tree_grants::is_stale() const {
    return std::ranges::any_of(split_, [](const split_directory& directory) {
        const timespec now = change_time(directory.path);
        return now.tv_sec != directory.changed.tv_sec || now.tv_nsec != directory.changed.tv_nsec;
    });
}

tree_grants system_grants(const host_policy& host) {
    tree_grants grants{host.hidden};
    if (host.kind == separation::none || host.landlock_abi == 0) return grants;
    std::vector<std::string> granted;
    const auto add = [&](const std::string& name, landlock::rights allowed) {
        const auto path = sys::canonical_path(name);
        if (!path || std::ranges::any_of(
                         granted, [&](const std::string& tree) { return sys::is_within(*path, tree); }))
            return;
        granted.push_back(*path);
        grants.add(*path, allowed);
    };
    for (const char* path : program_directories) add(path, landlock::read_and_run);
    for (const char* path : devices) add(path, landlock::use_device);
    if (host.kind == separation::own_uid)
        add("/dev/pts", landlock::use_device);  // Modes keep uids apart there.
    for (const char* path : {"/proc", "/sys"}) add(path, landlock::read);
    for (const std::string& path : settings_kept_elsewhere()) add(path, landlock::read);
    for (const std::string& path : host.installations) add(path, landlock::read_and_run);
    return grants;
}

std::optional<landlock::ruleset> common_rules(const host_policy& host, const policy& wanted,
                                              const tree_grants& system) {
    const landlock::rights outbound = wanted.network == network_access::none ? landlock::connect_tcp : 0;
    if (host.kind == separation::none) {
        if (outbound == 0 || host.landlock_abi < landlock::abi_with_tcp) return std::nullopt;
        return landlock::ruleset{{.network = outbound}, host.landlock_abi};
    }
    if (host.landlock_abi == 0) return std::nullopt;

    const landlock::rights network =
        wanted.has_own_loopback() ? 0 : outbound | (wanted.may_listen ? 0 : landlock::bind_tcp);
    landlock::ruleset rules{
        {landlock::everything, network, landlock::scope_abstract_sockets | landlock::scope_signals},
        host.landlock_abi};
    system.copy_to(rules);
    return rules;
}

void add_own_rules(landlock::ruleset& rules, const host_policy& host, const policy& wanted) {
    tree_grants extra{host.hidden};
    if (wanted.private_view) {
        // The view has mounted its own of these, which the system's rules do not know.
        for (const char* path : {"/proc", "/etc/passwd", "/etc/group"}) extra.add(path, landlock::read);
    }
    if (wanted.reads_image) {
        rules.add({sys::open(sys::working_directory, "/", O_PATH), landlock::read_dir});
        for (const std::string& name : sys::names_in("/")) {
            const std::string path = "/" + name;
            if (path != "/dev" && !std::ranges::contains(program_directories, path))
                extra.add(path, landlock::read_and_run);
        }
    }
    for (const std::string& path : wanted.readable) extra.add(path, landlock::read_and_run);
    extra.copy_to(rules);
    for (const std::string& path : wanted.writable)
        rules.add({sys::open_without_links(path), landlock::everything});
}

}  // namespace sbx::confine
