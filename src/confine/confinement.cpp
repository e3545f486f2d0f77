#include "sbx/confine/confinement.hpp"

#include "sbx/confine/privileges.hpp"
#include "sbx/confine/seccomp.hpp"
#include "sbx/confine/view.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/socket.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

namespace sbx::confine {
namespace {

// If the host itself runs out of memory, the kernel should pick a sandbox and not the server.
void volunteer_for_oom_kill() {
    const sys::unique_fd score = sys::try_open(sys::working_directory, "/proc/self/oom_score_adj", O_WRONLY);
    [[maybe_unused]] const ssize_t written = ::write(score.raw(), "1000", 4);
}

landlock::ruleset signal_scope_only(int abi) {
    // Every layer forbids moving files between directories unless it grants that itself.
    landlock::ruleset rules{{.files = landlock::refer, .scopes = landlock::scope_signals}, abi};
    rules.add(sys::open(sys::working_directory, "/", O_PATH), landlock::refer);
    return rules;
}

}  // namespace

confinement enter(const host_policy& host, const policy& wanted, const std::vector<path_rule>& system) {
    confinement entered;
    if (wanted.private_view) {
        begin_view(wanted);
        if (wanted.maps_ids) entered.users.emplace(wanted);
        if (wanted.has_image()) {
            entered.image.emplace(wanted, entered.users.value());
        } else {
            lay_out_host(host, wanted, entered.users);
        }
        entered.around_commands = fence::of_new_pid_namespace();
    }
    std::optional<landlock::ruleset> rules = rules_for(host, wanted, system);
    switch (wanted.plan()) {
        case network_plan::shared:
            if (host.kind == separation::own_ids) seccomp::limit_to_ordinary_sockets();
            break;
        case network_plan::own_loopback:
            if (wanted.proxy_port != 0) entered.proxy_listener = sys::listen_on_loopback(wanted.proxy_port);
            break;
        case network_plan::pinned: entered.pinner.emplace(wanted.uid); break;
        case network_plan::cut:
            // `listen` binds a socket that has no port yet, and Landlock does not see that.
            seccomp::cut_network(wanted.may_listen && host.landlock_abi >= landlock::abi_with_tcp
                                     ? seccomp::tcp_sockets::left_to_landlock
                                     : seccomp::tcp_sockets::refused);
    }

    const bool scopes_signals =
        host.kind != separation::none && host.landlock_abi >= landlock::abi_with_scopes;
    switch (host.kind) {
        case separation::none:
            // From the keeper's own domain, a command could trace it and make its own sockets.
            if (entered.pinner) entered.for_each_command = std::exchange(rules, std::nullopt);
            break;
        case separation::own_uid:
            volunteer_for_oom_kill();
            keep_only({capability::setuid, capability::setgid, capability::kill});
            break;
        case separation::own_ids:
            volunteer_for_oom_kill();
            keep_only({capability::sys_admin, capability::kill});  // Enough to enter the user namespace.
            // In an image, setuid programs must work, and reach no further than its own root.
            if (!wanted.has_image()) forbid_new_privileges();
            break;
        case separation::shared_uid:
            if (host.guards_metadata) entered.guard.emplace(wanted.writable);
            entered.for_each_command = std::exchange(rules, std::nullopt);
            if (scopes_signals) rules = signal_scope_only(host.landlock_abi);
            break;
    }

    const pid_t outsider = ::getppid();
    const bool was_in_reach = outsider > 0 && ::kill(outsider, 0) == 0;
    if (rules) sys::check(rules->enter(), "enter the Landlock domain");
    if (scopes_signals && was_in_reach) entered.around_commands = fence::of_signal_scope(outsider);

    if (host.kind == separation::shared_uid) {
        // Last, because the outsider is root's. Without CAP_SYS_PTRACE, the guard can read the calls only of
        // its own uid.
        if (host.run_uid != 0) become_for_good({host.run_uid, host.run_gid, {}});
        keep_only({});
    }
    // Otherwise `hidepid` would hide it, and with it the list of its children, from a server of its own uid.
    // It holds no secret, and Landlock keeps confined commands from tracing it.
    const bool has_servers_uid =
        host.kind == separation::none || (host.kind == separation::shared_uid && host.run_uid == 0);
    if (has_servers_uid) ::prctl(PR_SET_DUMPABLE, 1);
    return entered;
}

}  // namespace sbx::confine
