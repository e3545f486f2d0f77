#pragma once

#include "sbx/sys/fd.hpp"

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::files {

enum class boundary : std::uint8_t {
    none,    // The whole machine. Paths mean what they mean to the server.
    home,    // `..` stops at the top, and no link is followed.
    fenced,  // A path or a link that leads out is an error; a link that stays inside is followed.
};

struct tree {
    std::string visible;  // As commands and clients name it.
    std::string real;     // As the server does. Only root can change the way there.
};

// What the file API of one sandbox can reach. Every operation in this layer may wait on a disk.
struct root {
    boundary kind = boundary::none;
    std::vector<tree> trees;     // Relative paths start at the first.
    std::optional<uid_t> owner;  // Operations run with this uid's rights.
    std::uint64_t max_file_bytes = std::numeric_limits<off_t>::max();
    std::string home;  // What `~` means where there is no boundary.

    // Where there is no owner: new files and directories are given to this uid and gid.
    std::optional<std::pair<uid_t, gid_t>> new_owner;

    mode_t new_file_mode() const noexcept { return owner ? 0600 : 0666; }
    mode_t new_directory_mode() const noexcept { return owner ? 0700 : 0777; }
};

// A client's path, placed under a root without touching the disk.
class path {
public:
    path(const root& under, std::string_view text);

    const root& under() const noexcept { return *root_; }

    // Can be sent back, and means the same file.
    const std::string& shown() const noexcept { return shown_; }
    std::string_view last_name() const noexcept;

    // Under a boundary: the tree, and the names below it. None is empty, `.` or `..`.
    const tree& top() const noexcept { return root_->trees[tree_]; }
    const std::vector<std::string>& names() const noexcept { return names_; }

private:
    void place_in_home(std::string_view text);
    void place_in_fence(std::string_view text);

    const root* root_;
    std::size_t tree_ = 0;
    std::vector<std::string> names_;
    std::string shown_;
};

// The names in a path, without empty ones and `.`.
std::vector<std::string> split_path(std::string_view text);

}  // namespace sbx::files
