#pragma once

#include "sbx/files/root.hpp"
#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <string>

namespace sbx::files {

// Directories of this kind at the top of a workspace are the server's own.
inline constexpr std::string_view reserved_prefix = ".tmp";

// An open directory and one name in it. Acting on that name with no link followed cannot leave the
// root, whatever the sandbox does to the path meanwhile.
struct location {
    sys::unique_fd directory;
    std::string name;       // `.` for the top of a tree.
    std::string real_path;  // Only under a boundary. In a view, as commands name it.
};

enum class last_link : std::uint8_t { follow, keep };
enum class parents : std::uint8_t { must_exist, make };

// The caller acts as the root's user. In a home, a link that would have to be followed is an error.
location locate(const path& where, last_link last, parents missing = parents::must_exist);

// For whoever is about to change what is in a directory, which is given by its `real_path`.
void require_writable(const path& where, std::string_view directory);

// For a file or directory that has just been made.
void give_to_new_owner(const path& where, sys::fd_view made);

}  // namespace sbx::files
