#include "sbx/sys/directory.hpp"

#include "sbx/sys/failure.hpp"
#include "sbx/text/strings.hpp"

#include <dirent.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <cstring>

namespace sbx::sys {

std::vector<directory_entry> read_entries(fd_view directory) {
    char buffer[16 << 10];
    std::vector<directory_entry> entries;
    while (entries.empty()) {
        const long size = ::syscall(SYS_getdents64, directory.raw, buffer, sizeof buffer);
        if (size == 0 || (size < 0 && errno == ENOENT)) break;  // ENOENT: it was removed meanwhile.
        check(size, "read a directory");
        for (const char* record = buffer; record < buffer + size;) {
            const std::string_view name = record + offsetof(dirent, d_name);
            const char type = record[offsetof(dirent, d_type)];
            if (name != "." && name != "..")
                entries.push_back({std::string{name}, type == DT_DIR || type == DT_UNKNOWN});
            unsigned short length = 0;
            std::memcpy(&length, record + offsetof(dirent, d_reclen), sizeof length);
            record += length;
        }
    }
    return entries;
}

std::vector<directory_entry> read_all_entries(fd_view directory) {
    std::vector<directory_entry> entries;
    for (auto batch = read_entries(directory); !batch.empty(); batch = read_entries(directory)) {
        std::ranges::move(batch, std::back_inserter(entries));
    }
    return entries;
}

std::vector<std::string> names_in(const std::string& path) {
    std::vector<std::string> names;
    const unique_fd directory = try_open(working_directory, path, O_RDONLY | O_DIRECTORY);
    if (!directory && errno == ENOENT) return names;
    check(directory.raw(), "open", path);
    for (directory_entry& entry : read_all_entries(directory)) names.push_back(std::move(entry.name));
    return names;
}

std::optional<file_status> status_at(fd_view directory, const std::string& name) noexcept {
    file_status status{};
    if (::fstatat(directory.raw, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) return std::nullopt;
    return status;
}

std::optional<std::string> link_target(fd_view directory, const std::string& name) {
    char target[PATH_MAX];
    const ssize_t size = ::readlinkat(directory.raw, name.c_str(), target, sizeof target);
    if (size < 0) return std::nullopt;
    return std::string(target, size);
}

bool is_write_protected(fd_view directory, const std::string& name) noexcept {
    if (::faccessat(directory.raw, name.c_str(), W_OK, AT_EACCESS) == 0) return false;
    // Older kernels and seccomp profiles have only the call that checks the real uid.
    if ((errno == EPERM || errno == ENOSYS) && ::faccessat(directory.raw, name.c_str(), W_OK, 0) == 0)
        return false;
    return errno == EACCES || errno == EROFS;
}

std::optional<std::string> canonical_path(const std::string& path) {
    char resolved[PATH_MAX];
    if (::realpath(path.c_str(), resolved) == nullptr) return std::nullopt;
    return resolved;
}

std::string make_directories(const std::string& path, mode_t mode) {
    for (std::size_t end = 0; end != path.npos;) {
        end = path.find('/', end + 1);
        const std::string prefix = path.substr(0, end);
        if (::mkdir(prefix.c_str(), mode) == 0) {
            check(::chmod(prefix.c_str(), mode), "set the mode of", prefix);  // The umask took some away.
        } else if (errno != EEXIST) {
            fail_with(errno, "make the directory", prefix);
        }
    }
    auto resolved = canonical_path(path);
    if (!resolved) fail_with(errno, "resolve", path);
    return *std::move(resolved);
}

bool is_within(std::string_view path, std::string_view tree) noexcept {
    return path.starts_with(tree) &&
           (tree.ends_with('/') || path.size() == tree.size() || path[tree.size()] == '/');
}

std::string join_path(std::string_view directory, std::string_view name) {
    return fmt::format("{}{}{}", directory,
                       directory.empty() || directory.ends_with('/') || name.empty() ? "" : "/", name);
}

std::string parent_of(std::string_view path) {
    return std::string{path.substr(0, std::max<std::size_t>(path.rfind('/'), 1))};
}

}  // namespace sbx::sys
