#include "sbx/sandbox/settings.hpp"

#include "sbx/sandbox/scratch.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::sandbox {
namespace {

bool overlap(std::string_view one, std::string_view other) {
    return sys::is_within(one, other) || sys::is_within(other, one);
}

[[noreturn]] void refuse(std::string_view field, const std::string& path, std::string_view why) {
    sys::fail_invalid(fmt::format("{}: {} {}", field, text::quoted(path), why));
}

std::string resolve(std::string_view field, const std::string& path, const path_policy& host) {
    if (!path.starts_with('/')) refuse(field, path, "is not an absolute path");
    const auto resolved = sys::canonical_path(path);
    if (!resolved) refuse(field, path, "cannot be used: " + sys::describe_errno(errno));
    if (overlap(*resolved, host.homes)) refuse(field, path, "overlaps the homes directory " + host.homes);
    for (const std::string& hidden : host.hidden) {
        if (sys::is_within(*resolved, hidden))
            refuse(field, path, fmt::format("lies in {}, which no sandbox may read", hidden));
    }
    return *resolved;
}

// Landlock only takes rights away, so the modes on the way must allow it too.
void require_reachable(std::string_view field, const std::string& path, const std::string& probe,
                       uid_t stranger) {
    const sys::acting_as sandbox_user{stranger};
    if (sys::try_open(sys::working_directory, probe, O_PATH) || errno != EACCES) return;
    std::string closed = sys::parent_of(probe);
    while (closed != "/" && !sys::try_open(sys::working_directory, closed, O_PATH))
        closed = sys::parent_of(closed);
    refuse(field, path,
           fmt::format("cannot be reached by a sandbox's uid: {} must let others pass through (chmod o+x)",
                       closed));
}

}  // namespace

obstacles known_obstacles(const confine::host_policy& host) {
    obstacles missing;

    for (const std::string& directory : temporary_directories()) {
        for (const std::string& hidden : host.hidden) {
            if (overlap(hidden, directory))
                missing["shared_tmp"] =
                    fmt::format("{} holds {}, which no sandbox may reach", directory, hidden);
        }
    }
    return missing;
}

void check_features(const settings& wanted, const obstacles& missing) {
    const auto require = [&](std::string_view capability, std::string_view request) {
        const auto found = missing.find(capability);
        if (found != missing.end())
            sys::fail_invalid(fmt::format("this host cannot enforce {}: {}", request, found->second));
    };
    if (wanted.image) require("images", "image");
    if (wanted.has_private_view()) require("private_view", "view \"private\"");
    if (wanted.network.access == confine::network_access::allowlist && !wanted.has_private_view())
        require("network_allowlist", "an allowlist");
    if (wanted.uses_host_tmp()) require("shared_tmp", "shared_tmp");
    if (!wanted.writable.empty() && !wanted.has_private_view()) {
        require("private_view", "writable, which needs view \"private\"");
        sys::fail_invalid("writable needs view \"private\"");
    }
}

void check_paths(settings& wanted, const path_policy& host) {
    std::vector<std::string> taken = host.hidden;
    if (host.token_file) taken.push_back(*host.token_file);  // A writable tree is copied with root's rights.
    taken.insert(taken.end(), {"/proc", "/sys", "/dev", confine::private_home});
    taken.insert(taken.end(), temporary_directories().begin(), temporary_directories().end());
    for (std::string& path : wanted.writable) {
        const std::string given = std::exchange(path, resolve("writable", path, host));
        require_reachable("writable", given, given, host.stranger);
        const auto status = sys::status_at(sys::working_directory, path);
        if (!status || !S_ISDIR(status->st_mode)) refuse("writable", path, "is not a directory");
        for (const std::string& other : taken) {
            if (overlap(path, other)) refuse("writable", path, "overlaps " + other);
        }
        taken.push_back(path);
    }
    for (std::string& path : wanted.read_paths) {
        const std::string given = std::exchange(path, resolve("read_paths", path, host));
        const auto holds_it = [&](const std::string& copied) { return sys::is_within(path, copied); };
        if (std::ranges::none_of(wanted.writable, holds_it))
            require_reachable("read_paths", given, given + "/.", host.stranger);
    }
}

}  // namespace sbx::sandbox
