#include "sbx/sandbox/settings.hpp"

#include "sbx/sandbox/scratch.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::sandbox {
namespace {

bool overlap(std::string_view one, std::string_view other) {
    return sys::is_within(one, other) || sys::is_within(other, one);
}

[[noreturn]] void refuse(std::string_view field, const std::string& path, std::string_view why) {
    sys::fail_invalid(text::cat(field, ": ", text::quoted(path), " ", why));
}

std::string resolve(std::string_view field, const std::string& path, const confine::host_policy& host,
                    const std::string& homes) {
    if (!path.starts_with('/')) refuse(field, path, "is not an absolute path");
    const auto resolved = sys::canonical_path(path);
    if (!resolved) refuse(field, path, "cannot be used: " + sys::describe_errno(errno));
    if (overlap(*resolved, homes)) refuse(field, path, "overlaps the homes directory " + homes);
    for (const std::string& hidden : host.hidden) {
        if (sys::is_within(*resolved, hidden))
            refuse(field, path, text::cat("lies in ", hidden, ", which no sandbox may read"));
    }
    return *resolved;
}

}  // namespace

obstacles known_obstacles(const confine::host_policy& host) {
    obstacles missing;

    for (const std::string& directory : temporary_directories()) {
        for (const std::string& hidden : host.hidden) {
            if (overlap(hidden, directory))
                missing["shared_tmp"] =
                    text::cat(directory, " holds ", hidden, ", which no sandbox may reach");
        }
    }
    return missing;
}

void check_features(const settings& wanted, const obstacles& missing) {
    const auto require = [&](std::string_view capability, std::string_view request) {
        const auto found = missing.find(capability);
        if (found != missing.end())
            sys::fail_invalid(text::cat("this host cannot enforce ", request, ": ", found->second));
    };
    if (wanted.private_view) require("private_view", "view \"private\"");
    if (wanted.uses_host_tmp()) require("shared_tmp", "shared_tmp");
    if (!wanted.writable.empty() && !wanted.private_view) {
        require("private_view", "writable, which needs view \"private\"");
        sys::fail_invalid("writable needs view \"private\"");
    }
}

void check_paths(settings& wanted, const confine::host_policy& host, const std::string& homes) {
    for (std::string& path : wanted.read_paths) path = resolve("read_paths", path, host, homes);

    std::vector<std::string> taken = host.hidden;
    taken.insert(taken.end(), {"/proc", "/sys", "/dev", confine::private_home});
    taken.insert(taken.end(), temporary_directories().begin(), temporary_directories().end());
    for (std::string& path : wanted.writable) {
        path = resolve("writable", path, host, homes);
        const auto status = sys::status_at(sys::working_directory, path);
        if (!status || !S_ISDIR(status->st_mode)) refuse("writable", path, "is not a directory");
        for (const std::string& other : taken) {
            if (overlap(path, other)) refuse("writable", path, "overlaps " + other);
        }
        taken.push_back(path);
    }
}

}  // namespace sbx::sandbox
