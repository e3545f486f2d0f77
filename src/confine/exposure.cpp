#include "sbx/confine/exposure.hpp"

#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/sys/identity.hpp"
#include "sbx/text/strings.hpp"

namespace sbx::confine {
namespace {

constexpr std::size_t max_file_bytes = 256 << 10;

struct place {
    const char* path;
    int depth;
};

// Units with their drop-ins and environment files, and the same of other service managers.
constexpr place service_files[] = {{"/etc", 1},
                                   {"/etc/systemd", 5},
                                   {"/etc/sbx-server", 2},
                                   {"/etc/default", 1},
                                   {"/etc/sysconfig", 1},
                                   {"/etc/conf.d", 1},
                                   {"/etc/init.d", 1},
                                   {"/etc/supervisor", 2},
                                   {"/run/systemd/system", 2},
                                   {"/run/systemd/transient", 2}};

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

std::optional<std::string> search(const std::string& path, int depth, std::string_view secret,
                                  std::optional<uid_t> reader) {
    sys::file_status status{};
    if (::stat(path.c_str(), &status) < 0) return std::nullopt;
    if (S_ISREG(status.st_mode)) {
        const sys::acting_as command{reader};
        const sys::unique_fd file = sys::try_open(sys::working_directory, path, O_RDONLY | O_NONBLOCK);
        if (file && holds(sys::read_at(file, 0, max_file_bytes, path), secret)) return path;
    }
    const sys::unique_fd directory = S_ISDIR(status.st_mode) && depth > 0
                                         ? sys::try_open(sys::working_directory, path, O_RDONLY)
                                         : sys::unique_fd{};
    if (!directory) return std::nullopt;
    for (const sys::directory_entry& entry : sys::read_all_entries(directory)) {
        if (auto found = search(sys::join_path(path, entry.name), depth - 1, secret, reader)) return found;
    }
    return std::nullopt;
}

}  // namespace

void refuse_if_exposed(std::string_view variable, std::string_view secret, std::optional<uid_t> reader) {
    for (const place& where : service_files) {
        if (const auto path = search(where.path, where.depth, secret, reader)) {
            sys::fail_invalid(
                text::cat("a sandbox could read ", variable, " in ", text::quoted(*path),
                          "; keep it in a file of root's with mode 600, such as an EnvironmentFile"));
        }
    }
}

}  // namespace sbx::confine
