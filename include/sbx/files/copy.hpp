#pragma once

#include "sbx/files/tree_cursor.hpp"
#include "sbx/sys/directory.hpp"

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sbx::files {

struct copy_order {
    std::string from;
    std::string to;  // An empty directory that nobody else is using.
    std::optional<uid_t>
        new_owner;  // With none, the copy is exact: owners, all attributes, any kind of file.
    std::optional<uid_t> old_owner;  // If set, what belongs to anyone else is left out.

    // How commands name the two trees. Links into the old one are turned to the new one.
    std::string old_name;
    std::string new_name;

    // With this, `to` need not be empty. What is there stays, and a directory there is also given the
    // source's entries if this says so. It is told the two parents, and the name.
    std::function<bool(sys::fd_view from, sys::fd_view to, const std::string& name)> merges;
};

// Copies a tree as root, a slice at a time, with its modes, times, links and holes. A new owner gets only
// such extended attributes as give no privilege, and no socket or device. The source may change meanwhile;
// the copy never follows a link in it.
class tree_copy {
public:
    explicit tree_copy(copy_order order);

    // Returns whether there is more to do.
    bool step();

private:
    enum class target : std::uint8_t { is_new, was_there };
    struct level {
        std::string name;
        target kind;
        sys::file_status status;
        std::vector<sys::directory_entry> waiting;
    };
    struct open_file {
        sys::unique_fd from;
        sys::unique_fd to;
        sys::file_status status;
        std::uint64_t position = 0;
    };

    void copy_entry(const std::string& name);
    void look_again(const std::string& name);
    void enter(const std::string& name, target kind);
    void begin_level(const std::string& name, target kind);
    void leave();
    void begin_file(const std::string& name);
    std::uint64_t continue_file();
    bool link_to_earlier_copy(const std::string& name, const sys::file_status& status);
    void copy_node(const std::string& name, const sys::file_status& status);
    void finish(sys::fd_view from, sys::fd_view to, const sys::file_status& original) const;
    void set_times(sys::fd_view file, const sys::file_status& original) const;
    bool is_wanted(const sys::file_status& status) const noexcept;

    copy_order order_;
    tree_cursor source_;
    tree_cursor target_;
    std::vector<level> levels_;
    std::optional<open_file> file_;
    std::map<sys::file_id, std::string> first_copies_;  // Of files with several names.
};

}  // namespace sbx::files
