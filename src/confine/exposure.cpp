#include "sbx/confine/exposure.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

#include <algorithm>

namespace sbx::confine {
namespace {

constexpr off_t max_file_bytes = 64 << 10;  // Beyond this: no unit or environment file, so it is not read.
constexpr int max_depth = 6;                // Of directories. Beyond this: not searched.

// Only these are entered if they are links.
constexpr const char* searched[] = {"/etc", "/etc/sbx-server", "/run/systemd/system",
                                    "/run/systemd/transient"};

// Hundreds of files each, and no service's variables.
constexpr std::string_view skipped[] = {"/etc/alternatives",    "/etc/ssl/certs",  "/etc/pki/ca-trust",
                                        "/etc/ca-certificates", "/etc/fonts",      "/etc/X11",
                                        "/etc/selinux",         "/etc/apparmor.d", "/etc/brltty",
                                        "/etc/sane.d",          "/etc/.git"};

// A short secret is also an ordinary word, so it counts only as a value.
bool holds(std::string_view content, std::string_view secret) {
    constexpr std::size_t unmistakable_bytes = 16;
    if (secret.size() >= unmistakable_bytes) return content.contains(secret);
    for (std::size_t at = 0; (at = content.find(secret, at + 1)) != content.npos;) {
        const std::string_view before = content.substr(0, content.find_last_not_of("\"'", at - 1) + 1);
        if (before.ends_with("TOKEN=") || before.ends_with("SECRET=") || before.ends_with("PREVIOUS="))
            return true;
    }
    return false;
}

void find_small_files(const std::string& path, int depth, std::vector<std::string>& found) {
    if (depth > max_depth || std::ranges::contains(skipped, path)) return;
    const sys::unique_fd directory =
        sys::try_open(sys::working_directory, path, O_RDONLY | O_DIRECTORY | (depth > 0 ? O_NOFOLLOW : 0));
    if (!directory) return;
    for (const sys::directory_entry& entry : sys::read_all_entries(directory)) {
        sys::file_status status{};
        if (::fstatat(directory.raw(), entry.name.c_str(), &status, 0) < 0) continue;
        if (S_ISDIR(status.st_mode)) find_small_files(sys::join_path(path, entry.name), depth + 1, found);
        if (S_ISREG(status.st_mode) && status.st_size > 0 && status.st_size <= max_file_bytes)
            found.push_back(sys::join_path(path, entry.name));
    }
}

}  // namespace

void refuse_if_exposed(std::string_view variable, std::string_view secret, std::optional<uid_t> reader) {
    // As the server: a command can open a file in a directory that it may not list.
    std::vector<std::string> paths;
    for (const char* top : searched) find_small_files(top, 0, paths);
    const sys::acting_as command{reader.transform(sys::identity::of)};
    for (const std::string& path : paths) {
        const sys::unique_fd file = sys::try_open(sys::working_directory, path, O_RDONLY | O_NONBLOCK);
        if (file && holds(sys::read_at(file, 0, max_file_bytes, path), secret)) {
            sys::fail_invalid(fmt::format("a sandbox could read {} in {}; keep it in a file of root's with "
                                          "mode 600, such as an EnvironmentFile",
                                          variable, text::quoted(path)));
        }
    }
}

}  // namespace sbx::confine
