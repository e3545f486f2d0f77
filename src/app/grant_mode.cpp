#include "sbx/app/grant_checks.hpp"
#include "sbx/app/modes.hpp"
#include "sbx/app/runtime.hpp"
#include "sbx/confine/exposure.hpp"
#include "sbx/confine/installations.hpp"
#include "sbx/confine/path_rules.hpp"
#include "sbx/files/handover.hpp"
#include "sbx/sys/directory.hpp"

#include <grp.h>
#include <sys/fsuid.h>

#include <algorithm>

namespace sbx::app {
namespace {

void require_no(const std::string& obstacle) {
    if (!obstacle.empty()) sys::fail_invalid(obstacle);
}

// The outermost directory on the way into `path` that runs may not pass through; empty if there is none.
std::string barrier_before(const std::string& path, const confine::host_policy& host) {
    const sys::acting_as run{host.run_uid};
    ::setfsgid(host.run_gid);
    std::string barrier;
    for (std::string at = path; at != "/"; at = sys::parent_of(at)) {
        if (sys::status_at(sys::working_directory, at + "/.") || errno != EACCES) break;
        barrier = at;
    }
    return barrier;
}

void choose_run_identity(confine::host_policy& host, const std::string& base, const grant_settings& chosen) {
    const sys::file_status status = sys::status_of(sys::open_without_links(base));
    host.run_uid = chosen.run_uid.value_or(status.st_uid != 0 ? status.st_uid : default_run_uid);
    host.run_gid = host.run_uid == status.st_uid && status.st_gid != 0 ? status.st_gid : host.run_uid;
    require_no(run_uid_obstacle(host.run_uid));
    sys::check(::setgroups(0, nullptr), "drop the supplementary groups");  // Or they would open barriers.
    if (barrier_before(base, host) == base) files::let_pass(base, host.run_gid);
    if (const std::string barrier = barrier_before(base, host); !barrier.empty()) {
        sys::fail_invalid(fmt::format("runs have uid {}, which cannot reach SANDBOX_BASE_WORKDIR {}; move "
                                      "it, or let others pass through {} (chmod o+x)",
                                      host.run_uid, text::quoted(base), barrier));
    }
}

// A run would pass over these in silence, and might find another program of the same name.
void warn_of_unreachable_programs(const confine::host_policy& host) {
    std::set<std::string> barriers;
    for (const std::string& path : host.installations) barriers.insert(barrier_before(path, host));
    barriers.erase("");
    for (const std::string& barrier : barriers) {
        log::warn("runs have uid {}, and cannot use what PATH or SANDBOX_READ_PATHS names in {}; move that, "
                  "or let others pass through (chmod o+x)",
                  host.run_uid, barrier);
    }
}

confine::host_policy policy_for(const settings& common, const grant_settings& chosen,
                                const std::string& base) {
    confine::host_policy host{.kind = confine::separation::shared_uid,
                              .landlock_abi = common.landlock_abi,
                              .installations = confine::installations_on(chosen.search_path, chosen.home),
                              .hidden = confine::secret_places(),
                              .guards_metadata = common.landlock_abi > 0 && !chosen.allow_any_chmod};
    host.installations.insert(host.installations.end(), chosen.read_paths.begin(), chosen.read_paths.end());
    // The runs' uid may be a person's, whose logins and drives are there.
    host.hidden.insert(host.hidden.end(), {base, "/run/user", "/run/media"});
    if (common.log_directory) host.hidden.push_back(sys::make_directories(*common.log_directory, 0755));
    if (is_root()) {
        choose_run_identity(host, base, chosen);
        warn_of_unreachable_programs(host);
    }
    for (const std::string& secret : chosen.options.secrets)
        confine::refuse_if_exposed("SANDBOX_AUTH_SECRET", secret,
                                   is_root() ? std::optional{host.run_uid} : std::nullopt);
    return host;
}

std::string describe_runs(const confine::host_policy& host) {
    std::string details = host.run_uid == 0 ? "" : fmt::format(", run uid: {}", host.run_uid);
    for (const auto& [subject, gap] : landlock_promises(host.landlock_abi)) {
        if (!gap.empty()) details += fmt::format(", {}: NOT confined [{}]", subject, gap);
    }
    return details + (host.guards_metadata ? "" : ", file modes: NOT confined");
}

sandbox::task_shares task_shares_of(const api::grant_options& options) {
    const auto kind = std::ranges::find(api::limit_kinds, RLIMIT_NPROC, &api::limit_kind::resource);
    return {options.max_concurrent, options.limits.at(kind - api::limit_kinds.begin()).ceiling};
}

}  // namespace

task<> serve(const settings& common, const grant_settings& chosen) {
    require_no(landlock_obstacle(common.landlock_abi, chosen.least_landlock_abi));
    if (!chosen.allow_any_chmod) require_no(guard_obstacle(common.landlock_abi));
    if (!is_root()) require_no(run_uid_obstacle(chosen.run_uid));
    const std::string base = sys::make_directories(chosen.base, 0755);

    runtime shared{common, policy_for(common, chosen, base)};
    sandbox::workspace workspace{shared.parent(), base, task_shares_of(chosen.options)};
    co_await workspace.open();
    api::grant_host host{
        .options = chosen.options, .on_loopback = shared.is_on_loopback(), .workspace = &workspace};
    api::grant_service api{host};
    const bool in_containers =
        chosen.options.usual_isolation == api::isolation::container && workspace.view_obstacle().empty();
    co_await shared.serve(
        api, {.name = "grant",
              .needs_credentials = !chosen.options.secrets.empty(),
              .details = fmt::format(", isolation: {}{}", in_containers ? "container" : "process",
                                     describe_runs(shared.parent().host())),
              .announce_end = [&host] { host.runs.expect_shutdown(); },
              .close = [&host] { return host.runs.until_none_is_left(); }});
}

}  // namespace sbx::app
