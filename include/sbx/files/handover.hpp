#pragma once

#include "sbx/files/tree_cursor.hpp"

#include <map>
#include <string>
#include <vector>

namespace sbx::files {

// Gives what root owns in a tree to another uid, a slice at a time. It follows no link and crosses no
// mount. Each directory goes after its content, so a top of root's stays so until all is done.
class handover {
public:
    // Groups other than root's stay.
    handover(const std::string& real_path, uid_t uid, gid_t gid);

    // Returns whether there is more to do.
    bool step();

private:
    struct level {
        bool all_read = false;
        std::vector<std::string> waiting;
    };

    void visit(const std::string& name);
    void give(sys::fd_view file, const sys::file_status& status) const;

    std::string shown_;
    uid_t uid_;
    gid_t gid_;
    tree_cursor cursor_;
    std::vector<level> levels_;
    std::map<sys::file_id, nlink_t> names_seen_;  // Of the files that have several.
};

// Lets a group pass through a directory of root's, which stays root's.
void let_pass(const std::string& real_path, gid_t gid);

}  // namespace sbx::files
