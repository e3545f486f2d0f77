#pragma once

#include "sbx/sys/fd.hpp"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::sys {

struct directory_entry {
    std::string name;
    bool may_be_directory;  // Some file systems do not say.
};

// The next few hundred entries of an open directory, without `.` and `..`. Empty at the end.
std::vector<directory_entry> read_entries(fd_view directory);

std::vector<directory_entry> read_all_entries(fd_view directory);

// Every name in a directory; none if it does not exist.
std::vector<std::string> names_in(const std::string& path);

// Describes a link, not its target. On failure errno is set.
std::optional<file_status> status_at(fd_view directory, const std::string& name) noexcept;
std::optional<std::string> link_target(fd_view directory, const std::string& name);

// Whether this thread is known to be refused a write, by the file's permissions or its mount. If so, errno is
// set.
bool is_write_protected(fd_view directory, const std::string& name) noexcept;

// The absolute path with no link, `.` or `..` in it; nothing if the file does not exist.
std::optional<std::string> canonical_path(const std::string& path);

// Makes a directory and its parents, each with exactly `mode`, and returns its canonical path.
std::string make_directories(const std::string& path, mode_t mode);

// These take canonical paths. A path is within itself.
bool is_within(std::string_view path, std::string_view tree) noexcept;
std::string join_path(std::string_view directory, std::string_view name);
std::string parent_of(std::string_view path);

}  // namespace sbx::sys
