#pragma once

#include "sbx/files/root.hpp"
#include "sbx/sandbox/settings.hpp"
#include "sbx/sandbox/uids.hpp"

#include <map>
#include <string>
#include <vector>

namespace sbx::sandbox {

// The directory of homes. `<id>` is a sandbox's home; `<id>.view` holds the other writable trees of
// a private view. A home's owner is the only record that a crash leaves, so the home goes last.
class homes {
public:
    // Makes the directory if need be, and locks it against other servers.
    explicit homes(const std::string& path);

    const std::string& path() const noexcept { return path_; }

    // The home comes first.
    std::vector<files::tree> trees_of(const std::string& id, const settings& chosen) const;
    std::vector<std::string> removal_order(const std::string& id) const;

    // Makes the trees, empty.
    static void make(const std::vector<files::tree>& trees, uid_t owner);

    // Adds the directories that the environment names, unless they are there.
    static void make_own_directories(const std::string& home, uid_t owner);

    // Removes a home that holds only those, and returns whether it is gone. The disk frees the directories
    // when `held` is closed, which the client need not wait for.
    bool remove_if_untouched(const std::string& id, std::vector<sys::unique_fd>& held) const;

    // The owner of each home that is there now, by id. Root means that it was never handed over.
    std::map<std::string, uid_t> leftovers(const uid_range& range) const;

private:
    std::string path_;
    sys::unique_fd lock_;
};

}  // namespace sbx::sandbox
