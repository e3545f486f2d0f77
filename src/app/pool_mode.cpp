#include "sbx/app/grant_checks.hpp"
#include "sbx/app/modes.hpp"
#include "sbx/app/runtime.hpp"
#include "sbx/confine/exposure.hpp"
#include "sbx/confine/path_rules.hpp"
#include "sbx/confine/privileges.hpp"
#include "sbx/sandbox/trial.hpp"
#include "sbx/sys/directory.hpp"

#include <grp.h>
#include <unistd.h>

#include <algorithm>

namespace sbx::app {
namespace {

// Landlock hides the usual places for secrets. Anywhere else, only the file's mode protects it.
std::string checked_token_file(const std::string& token_file, const confine::host_policy& host,
                               const sandbox::uid_range& uids) {
    const std::string path = sys::canonical_path(token_file).value_or(token_file);
    const bool is_hidden = std::ranges::any_of(
        host.hidden, [&](const std::string& place) { return sys::is_within(path, place); });
    const sys::file_status status = sys::status_of(sys::open(sys::working_directory, path, O_PATH));
    const bool is_readable = (status.st_mode & S_IROTH) != 0 || uids.contains(status.st_uid) ||
                             ((status.st_mode & S_IRGRP) != 0 && uids.contains(status.st_gid));
    if (is_readable && !(is_hidden && host.landlock_abi > 0)) {
        sys::fail_invalid(fmt::format("a sandbox could read SBX_TOKEN_FILE {}; make it root's with mode 600, "
                                      "or put it under /run/secrets",
                                      text::quoted(token_file)));
    }
    return path;
}

void require_mapped(const sandbox::uid_range& uids) try {
    for (const uid_t uid : {uids.first, uids.last}) const sys::acting_as trial{uid};
} catch (const sys::failure&) {
    sys::fail_invalid(fmt::format("SBX_UID_RANGE {}-{} holds uids that this user namespace does not map",
                                  uids.first, uids.last));
}

}  // namespace

std::string pool_obstacle(int landlock_abi, int least_abi) {
    using enum confine::capability;
    const auto missing = confine::missing_capabilities({chown, dac_override, fowner, kill, setgid, setuid});
    if (::geteuid() != 0) return "pool mode gives each sandbox a uid, so it must run as root";
    if (!missing.empty())
        return fmt::format("pool mode runs as root with a few capabilities, and lacks {}",
                           text::join(missing, ", "));
    return landlock_obstacle(landlock_abi, least_abi);
}

task<> serve(const settings& common, const pool_settings& chosen) {
    if (const std::string obstacle = pool_obstacle(common.landlock_abi, chosen.least_landlock_abi);
        !obstacle.empty())
        sys::fail_invalid(obstacle);
    require_mapped(chosen.options.uids);
    // Workers act with a sandbox's rights, and must not add root's groups to them.
    sys::check(::setgroups(0, nullptr), "drop the supplementary groups");
    sandbox::homes homes{chosen.homes};
    confine::host_policy policy{.kind = confine::separation::own_uid,
                                .landlock_abi = common.landlock_abi,
                                .hidden = confine::secret_places()};
    policy.hidden.push_back(homes.path());
    ::umask(0022);  // The file routes make an image's files with it.
    auto store = sandbox::open_store(chosen.store);
    // Even if it cannot be used now: `writable` copies with root's rights.
    if (const auto layers = sys::canonical_path(chosen.store + "/layers"))
        policy.hidden.push_back(sys::parent_of(*layers));
    sandbox::pool_options options = chosen.options;
    if (chosen.access.token_file)
        options.token_file = checked_token_file(*chosen.access.token_file, policy, options.uids);
    if (chosen.access.token)
        confine::refuse_if_exposed("SBX_TOKEN", *chosen.access.token, options.uids.killer());

    runtime shared{common, std::move(policy)};
    sandbox::pool pool{shared.parent(), shared.egress(), std::move(homes), std::move(store),
                       std::move(options)};
    co_await pool.open();
    api::token_host host = shared.token_host(chosen.access);
    host.pool = &pool;
    host.network = pool.options().defaults.network;
    host.unavailable = pool.unavailable();
    api::token_service api{std::move(host)};
    runtime::mode current{.name = "host",
                          .needs_credentials = chosen.access.token.has_value(),
                          .details = fmt::format(", capacity: {}{}", chosen.options.capacity,
                                                 common.landlock_abi == 0 ? ", confinement: uid-only" : ""),
                          .announce_end =
                              [&pool] {
                                  for (const auto& [id, who] : pool.all())
                                      who->box->expect_end(process::exit_reason::shutdown);
                              },
                          .close = [&pool] { return pool.close(); }};
    if (const auto timeout = chosen.access.idle_timeout)
        current.until_idle = [&pool, timeout] { return pool.until_empty_for(*timeout); };
    co_await shared.serve(api, std::move(current));
}

}  // namespace sbx::app
