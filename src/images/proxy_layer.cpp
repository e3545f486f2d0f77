#include "sbx/images/proxy_layer.hpp"

#include "sbx/images/overlay.hpp"
#include "sbx/sys/directory.hpp"
#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <unistd.h>

namespace sbx::images {
namespace {

constexpr const char* settings_name = "00sbx-proxy";
constexpr std::size_t max_environment_bytes = 1 << 20;  // Beyond this: the file is left alone.

// The directories that overlayfs merges at one path, topmost first.
using merged_directory = std::vector<sys::unique_fd>;

// None if the name is anything but a directory: links are not followed.
merged_directory descend(const merged_directory& parents, const std::string& name) {
    merged_directory found;
    for (const sys::unique_fd& parent : parents) {
        sys::unique_fd child = sys::try_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
        if (!child && errno == ENOENT) continue;
        if (!child && (errno == ENOTDIR || errno == ELOOP)) break;
        found.push_back(sys::own(std::move(child), "open", name));
        if (overlay::is_opaque(found.back())) break;
    }
    return found;
}

void take_after(sys::fd_view made, const sys::file_status& original) {
    const timespec times[] = {original.st_atim, original.st_mtim};
    constexpr std::string_view operation = "write the proxy's settings";
    sys::check(::fchown(made.raw, original.st_uid, original.st_gid), operation);
    sys::check(::fchmod(made.raw, original.st_mode & 07777), operation);
    sys::check(::futimens(made.raw, times), operation);
}

sys::unique_fd make_subdirectory(sys::fd_view parent, const std::string& name) {
    sys::check(::mkdirat(parent.raw, name.c_str(), 0755), "make the directory", name);
    return sys::open(parent, name, O_RDONLY | O_DIRECTORY);
}

sys::unique_fd make_file(sys::fd_view parent, const std::string& name, std::string_view content,
                         mode_t mode = 0644) {
    sys::unique_fd file = sys::open(parent, name, O_WRONLY | O_CREAT | O_EXCL, mode);
    sys::write_at(file, content, 0, name);
    return file;
}

struct shown_file {
    sys::fd_view parent;
    sys::file_status status;
};

std::optional<shown_file> look_up(const merged_directory& parents, const std::string& name) {
    for (const sys::unique_fd& parent : parents) {
        if (const auto status = sys::status_at(parent, name))
            return overlay::is_whiteout(*status) ? std::nullopt : std::optional{shown_file{parent, *status}};
    }
    return std::nullopt;
}

void extend_environment(sys::fd_view made, const merged_directory& etc, const variable_map& variables) {
    const std::string name = "environment";
    const auto old = look_up(etc, name);
    if (old &&
        (!S_ISREG(old->status.st_mode) || std::cmp_greater(old->status.st_size, max_environment_bytes)))
        return;
    std::string content = old ? sys::read_at(sys::open(old->parent, name, O_RDONLY | O_NOFOLLOW), 0,
                                             max_environment_bytes, name)
                              : "";
    if (!content.empty() && !content.ends_with('\n')) content += '\n';
    for (const auto& [variable, value] : variables) {
        // A fork's source may have edited the file, with these lines in it.
        if (const std::string line = fmt::format("{}={}\n", variable, value); !content.contains(line))
            content += line;
    }
    const sys::unique_fd file = make_file(made, name, content);
    if (old) take_after(file, old->status);
}

void configure_apt(sys::fd_view made, const merged_directory& etc, std::string_view url) {
    const merged_directory apt = descend(etc, "apt");
    const merged_directory parts = descend(apt, "apt.conf.d");
    if (parts.empty() || look_up(parts, settings_name)) return;
    std::string settings;
    for (const std::string_view scheme : {"http", "https"}) {
        settings += fmt::format("Acquire::{}::Proxy \"{}\";\n", scheme, url);
        for (const std::string_view own : {"localhost", "127.0.0.1"})
            settings += fmt::format("Acquire::{}::Proxy::{} \"DIRECT\";\n", scheme, own);
    }
    const sys::unique_fd made_apt = make_subdirectory(made, "apt");
    const sys::unique_fd made_parts = make_subdirectory(made_apt, "apt.conf.d");
    make_file(made_parts, settings_name, settings);
    take_after(made_parts, sys::status_of(parts.front()));
    take_after(made_apt, sys::status_of(apt.front()));
}

// Debian's sudo does not read /etc/environment. Where there is apt, it may be installed later.
void configure_sudo(sys::fd_view made, const merged_directory& etc, const variable_map& variables) {
    const std::string directory = "sudoers.d";
    const merged_directory parts = descend(etc, directory);
    if (parts.empty() ? look_up(etc, directory) || !look_up(etc, "apt")
                      : look_up(parts, settings_name).has_value())
        return;
    std::string names;
    for (const auto& [name, value] : variables) names += fmt::format("{}{}", names.empty() ? "" : " ", name);
    const sys::unique_fd made_parts = make_subdirectory(made, directory);
    make_file(made_parts, settings_name, fmt::format("Defaults env_keep += \"{}\"\n", names), 0440);
    if (!parts.empty()) take_after(made_parts, sys::status_of(parts.front()));
}

}  // namespace

void make_proxy_layer(const std::string& directory, std::span<const std::string> below, std::string_view url,
                      const variable_map& variables) {
    merged_directory top;
    for (const std::string& path : below) top.push_back(sys::open(sys::working_directory, path, O_PATH));
    const merged_directory etc = descend(top, "etc");
    if (etc.empty()) return;
    const sys::unique_fd made =
        make_subdirectory(sys::open(sys::working_directory, directory, O_PATH), "etc");
    extend_environment(made, etc, variables);
    configure_apt(made, etc, url);
    configure_sudo(made, etc, variables);
    take_after(made, sys::status_of(etc.front()));
}

}  // namespace sbx::images
