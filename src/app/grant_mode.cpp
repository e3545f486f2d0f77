#include "sbx/app/modes.hpp"
#include "sbx/app/runtime.hpp"
#include "sbx/confine/installations.hpp"
#include "sbx/confine/metadata_guard.hpp"
#include "sbx/confine/path_rules.hpp"
#include "sbx/sys/directory.hpp"

namespace sbx::app {
namespace {

// Each request clears its own run away, which can take long for a large tree.
task<> until_cleared(const api::grant_host& host) {
    while (!host.runs.empty()) co_await io::sleep_for(2ms);
}

}  // namespace

task<> serve(const settings& common, const grant_settings& chosen) {
    const std::string base = sys::make_directories(chosen.base, 0755);
    confine::host_policy policy{confine::separation::shared_uid, common.landlock_abi,
                                confine::installations_on(chosen.search_path, chosen.home),
                                confine::secret_places()};
    policy.hidden.push_back(base);
    if (common.log_directory) policy.hidden.push_back(sys::make_directories(*common.log_directory, 0755));

    const std::string unguarded = chosen.allow_any_chmod    ? "--allow-any-chmod was given"
                                  : common.landlock_abi > 0 ? confine::metadata_guard::obstacle()
                                                            : "";
    policy.guards_metadata = common.landlock_abi > 0 && unguarded.empty();

    runtime shared{common, std::move(policy)};
    sandbox::workspace workspace{shared.parent(), base};
    co_await workspace.open();
    api::grant_host host{
        .options = chosen.options, .on_loopback = shared.is_on_loopback(), .workspace = &workspace};
    api::grant_service api{host};
    if (!unguarded.empty())
        log::warn("runs can change the modes and times of all of this user's files: ", unguarded);
    const auto announce_end = [&host] {
        host.shutting_down = true;
        for (auto& [id, run] : host.runs) {
            run->cancelled = true;
            if (run->command) run->command->expect_end(process::exit_reason::shutdown);
        }
    };
    const bool in_containers =
        chosen.options.usual_isolation == api::isolation::container && workspace.view_obstacle().empty();
    co_await shared.serve(api, {.name = "grant",
                                .needs_credentials = !chosen.options.secrets.empty(),
                                .details = text::cat(", isolation: ", in_containers ? "container" : "process",
                                                     common.landlock_abi == 0 ? ", files: NOT confined" : "",
                                                     unguarded.empty() ? "" : ", file modes: NOT confined"),
                                .announce_end = announce_end,
                                .close = [&host] { return until_cleared(host); }});
}

}  // namespace sbx::app
