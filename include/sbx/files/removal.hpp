#pragma once

#include "sbx/files/root.hpp"
#include "sbx/files/tree_cursor.hpp"

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace sbx::files {

// Removes a tree, a slice at a time. It follows no link and stops at mount points.
class removal {
public:
    enum class depth : std::uint8_t { one_entry, whole_tree };

    // For a client. A missing file and the top of a tree are errors.
    static removal of(const path& where, depth how_far);

    // For the server's own directories. A missing one is fine.
    static removal of_scratch(const std::string& real_path);

    // What some uids have left anywhere under a directory that they shared with others. What last changed
    // before `since` is an earlier user's, and stays. So does a directory that holds anything that stays.
    static removal of_belongings(const std::string& real_path, std::set<uid_t> owners,
                                 sys::file_time since = {});

    // Returns whether there is more to do.
    bool step();

    // Those of the owners who still have something there.
    const std::set<uid_t>& owners_left() const noexcept { return owners_left_; }

private:
    struct subdirectory {
        std::string name;
        std::optional<uid_t> belongs_to;  // In a search: it goes too, if it ends up empty.
    };
    struct level {
        subdirectory self;
        bool all_read = false;
        std::vector<subdirectory> waiting;
    };

    removal(sys::unique_fd directory, std::string shown);
    bool remove_directory(const std::string& name);
    int remove_entry(const std::string& name);
    void remove_or_queue(const std::string& name);
    void remove_belonging(const std::string& name, uid_t owner);
    void search(const std::string& name);
    std::size_t read_more();
    void enter(subdirectory next);
    void leave();

    tree_cursor cursor_;
    std::string shown_;
    std::optional<sys::identity> user_;
    bool is_in_image_ = false;
    bool is_search_ = false;
    std::set<uid_t> sought_;
    sys::file_time since_{};
    std::set<uid_t> owners_left_;
    std::vector<level> levels_;
};

}  // namespace sbx::files
