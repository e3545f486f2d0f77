#include "sbx/app/grant_checks.hpp"

#include "sbx/confine/landlock.hpp"
#include "sbx/confine/metadata_guard.hpp"
#include "sbx/confine/privileges.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::app {

bool is_root() noexcept {
    return ::geteuid() == 0 || ::getuid() == 0;
}

std::string run_uid_obstacle(std::optional<uid_t> chosen) {
    if (!is_root())
        return chosen.value_or(::geteuid()) == ::geteuid() ? ""
                                                           : "SANDBOX_RUN_UID needs a server that is root";
    using enum confine::capability;
    const auto missing = confine::missing_capabilities({chown, dac_override, fowner, kill, setgid, setuid});
    if (!missing.empty()) {
        return fmt::format("no run may be root, and to give runs another uid the server lacks {}; start it "
                           "as an ordinary user, or add those",
                           text::join(missing, ", "));
    }
    const uid_t uid = chosen.value_or(default_run_uid);
    try {
        const sys::acting_as trial{uid};
    } catch (const sys::failure&) {
        return fmt::format("no run may be root, and this user namespace does not map uid {}; start the "
                           "server as an ordinary user, or set SANDBOX_RUN_UID",
                           uid);
    }
    return "";
}

std::string landlock_obstacle(int landlock_abi, int least_abi) {
    if (landlock_abi >= least_abi) return "";
    return fmt::format(
        "Landlock ABI {} is required for the documented isolation guarantees, and this host has {}; use "
        "Linux 6.12 or later with Landlock on, or lower SBX_MIN_LANDLOCK_ABI, or pass --allow-unconfined",
        least_abi, landlock_abi);
}

std::string guard_obstacle(int landlock_abi) {
    // Without Landlock a run can rewrite the files themselves, and there is nothing to guard.
    const std::string reason = landlock_abi > 0 ? confine::metadata_guard::obstacle() : "";
    if (reason.empty()) return "";
    return fmt::format("this host cannot keep runs from changing the modes and times of all their uid's "
                       "files ({}); pass --allow-any-chmod to accept that",
                       reason);
}

std::vector<landlock_promise> landlock_promises(int landlock_abi) {
    namespace landlock = confine::landlock;
    const auto below = [&](int needed, std::string_view linux_version, std::string_view ability) {
        if (landlock_abi >= needed) return std::string{};
        return fmt::format("a run can {}; closed by Landlock ABI {}, Linux {}", ability, needed,
                           linux_version);
    };
    return {
        {"files", landlock_abi == 0
                      ? below(1, "5.13", "read and write all that its uid may, other workspaces too")
                      : below(landlock::abi_with_truncate, "6.2",
                              "truncate any file of its uid, in other workspaces too")},
        {"processes",
         below(1, "5.13", "read the environment and memory of its uid's processes, with any secret there")},
        {"ports", below(landlock::abi_with_tcp, "6.7", "bind TCP ports")},
        {"signals",
         below(landlock::abi_with_scopes, "6.12", "signal, renice and limit any process of its uid")},
    };
}

}  // namespace sbx::app
