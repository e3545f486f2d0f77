#pragma once

#include "sbx/sys/fd.hpp"
#include "sbx/sys/identity.hpp"

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sbx::files {

enum class boundary : std::uint8_t {
    none,       // The whole machine. Paths mean what they mean to the server.
    home,       // `..` stops at the top, and no link is followed.
    workspace,  // No path leads out, and a link is followed only while it stays beneath its own directory.
    view,  // Paths mean what they mean to commands, whose root is not the server's. See `view_rules.hpp`.
};

struct tree {
    std::string visible;  // As commands and clients name it.
    std::string real;     // As the server does. Only root can change the way there.
};

// What the file API of one sandbox can reach. Every operation in this layer may wait on a disk.
struct root {
    boundary kind = boundary::none;
    std::vector<tree> trees;               // Relative paths start at the first.
    std::optional<sys::identity> user;     // Operations run with its rights.
    std::optional<std::string> user_name;  // Where a client chose that user: how to ask for it on a command.
    bool is_private = false;               // All files are that user's, and new ones are closed to others.
    std::uint64_t max_file_bytes = std::numeric_limits<off_t>::max();
    std::string home;  // What `~` means, if not the first tree.

    // Where there is no user: new files and directories are given to this uid and gid.
    std::optional<std::pair<uid_t, gid_t>> new_owner;

    // Only in a view: the commands' root directory, and the places in it that they may not read.
    std::shared_ptr<const sys::unique_fd> view_top;
    std::vector<std::string> hidden;
    bool is_image = false;  // Then all of it is the sandbox's own, and its one tree has no `real` name.

    mode_t new_file_mode() const noexcept { return is_private ? 0600 : 0666; }
    mode_t new_directory_mode() const noexcept { return is_private ? 0700 : 0777; }
};

// A client's path, placed under a root without touching the disk. Except in a workspace, `~` is the home.
class path {
public:
    path(const root& under, std::string_view text);

    const root& under() const noexcept { return *root_; }

    // Can be sent back, and means the same file.
    const std::string& shown() const noexcept { return shown_; }
    std::string_view last_name() const noexcept;

    // Where the names start, as the server calls it; in a view, as commands do. It may be empty, for the
    // server's working directory.
    const std::string& start() const noexcept { return start_; }

    // None is empty or `.`. In a home or a workspace, none is `..` either.
    const std::vector<std::string>& names() const noexcept { return names_; }

    // The start and the names, joined.
    std::string whole() const;

private:
    void place_on_machine(std::string_view text);
    void place_in_home(std::string_view text);
    void place_in_workspace(std::string_view text);
    void place_in_view(std::string_view text);

    const root* root_;
    std::string start_;
    std::vector<std::string> names_;
    std::string shown_;
};

// The names in a path, without empty ones and `.`.
std::vector<std::string> split_path(std::string_view text);

// If the names begin with those of `directory`, takes these off.
bool strip_prefix(std::vector<std::string>& names, std::string_view directory);

}  // namespace sbx::files
